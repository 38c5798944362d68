package buffer

import (
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/wal"
)

// Loss is WAL that may have been acknowledged, and that a promotion left behind.
type Loss struct {
	Timeline uint32        `json:"timeline"`
	From     pglogrepl.LSN `json:"from"`
	To       pglogrepl.LSN `json:"to"`
	Commits  uint64        `json:"commits"`
}

// Directory is where the segments are kept, within the data directory.
func (loss Loss) Directory() string {
	return fmt.Sprintf("%s/timeline-%d-from-%016X", format.AsideDir, loss.Timeline, uint64(loss.From))
}

// Losses returns every loss ever recorded, oldest first.
func (l *Log) Losses() []Loss {
	var losses []Loss
	for _, stored := range l.currentCatalog().Losses {
		losses = append(losses, Loss(stored))
	}
	return losses
}

// RecordLoss counts and stores what a fork of the current timeline drops. It
// returns the zero Loss if that cannot have been acknowledged.
func (l *Log) RecordLoss(at pglogrepl.LSN) (Loss, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	return l.recordLoss(at)
}

// recordLoss needs writeMu, and maintainMu so that what it counts is not pruned meanwhile.
func (l *Log) recordLoss(at lsn) (Loss, error) {
	p, err := l.positions()
	if err != nil {
		return Loss{}, err
	}
	c := l.currentCatalog()
	loss := Loss{Timeline: l.History().Timeline, From: at, To: p.vouched()}
	if n := len(c.Losses) - 1; n >= 0 && c.Losses[n].Timeline == loss.Timeline {
		if c.Losses[n].From == at && c.Losses[n].To >= loss.To {
			return Loss(c.Losses[n]), nil
		}
		c.Losses = c.Losses[:n] // a fork that was not followed
	}
	if at >= loss.To {
		return Loss{}, nil
	}
	loss.Commits, err = l.countCommits(max(at, p.oldest), loss.To)
	if err != nil {
		return Loss{}, l.noteDamage(err)
	}
	c.Losses = append(slices.Clone(c.Losses), format.Loss(loss))
	if err := l.flushAndMark(); err != nil { // so that a crash keeps what was counted
		return Loss{}, err
	}
	if err := l.storeCatalog(c); err != nil {
		return Loss{}, err
	}
	level := zap.WarnLevel
	if loss.Commits > 0 {
		level = zap.ErrorLevel
	}
	l.options.Logger.Log(level, "a promotion left WAL behind that may have been acknowledged",
		zap.Uint64("lost_commits", loss.Commits), zap.Uint32("timeline", loss.Timeline),
		zap.Stringer("from", loss.From), zap.Stringer("to", loss.To),
		zap.String("set_aside_in", l.fs.Path(loss.Directory())))
	return loss, nil
}

// countCommits passes over whatever does not parse. It needs writeMu.
func (l *Log) countCommits(from, to lsn) (commits uint64, err error) {
	count := func(record *wal.Record) bool {
		if record.IsCommit() {
			commits++
		}
		return true
	}
	scanner := wal.NewScanner(l.layout, l.History().Timeline, from)
	err = l.writerReader.each(from, to, func(p []byte, at lsn) error {
		_ = l.scanPast(&scanner, p, at, count)
		return nil
	})
	return commits, err
}
