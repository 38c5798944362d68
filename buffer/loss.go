package buffer

import (
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/wal"
)

// Verdict says whether the commits in a Loss count as lost.
type Verdict string

// The verdicts. Only Lost counts.
const (
	Lost Verdict = ""
	// Accepted is a loss that an operator has accepted.
	Accepted Verdict = "accepted"
	// NoQuorum is WAL that a lossless handover left behind, so no commit in it ever returned.
	NoQuorum Verdict = "no quorum"
	// Unflushed may be early bytes that the primary lost in a crash, before it had flushed them.
	Unflushed Verdict = "unflushed"
)

// Loss is WAL that may have been acknowledged, and that the upstream does not
// have. It is pending until the log has dropped it, and is then set aside for good.
type Loss struct {
	Timeline uint32        `json:"timeline"`
	From     pglogrepl.LSN `json:"from"`
	To       pglogrepl.LSN `json:"to"`
	// Commits counts the records for which a backend waits.
	Commits uint64  `json:"commits"`
	Verdict Verdict `json:"verdict,omitempty"`
	// Repeat tells apart losses that begin at one position, on timelines of one number.
	Repeat int `json:"repeat,omitempty"`
}

// LostCommits is how many of its commits count as lost.
func (loss Loss) LostCommits() uint64 {
	if loss.Verdict != Lost {
		return 0
	}
	return loss.Commits
}

// Directory is where the segments are kept, within the data directory.
func (loss Loss) Directory() string {
	name := fmt.Sprintf("%s/timeline-%d-from-%016X", format.AsideDir, loss.Timeline, uint64(loss.From))
	if loss.Repeat > 0 {
		return fmt.Sprint(name, "-", loss.Repeat+1)
	}
	return name
}

func lossOf(stored format.Loss) Loss {
	return Loss{
		Timeline: stored.Timeline,
		From:     stored.From,
		To:       stored.To,
		Commits:  stored.Commits,
		Verdict:  Verdict(stored.Verdict),
		Repeat:   stored.Repeat,
	}
}

// Losses returns every loss on record, oldest first.
func (l *Log) Losses() []Loss {
	var losses []Loss
	for _, stored := range l.currentCatalog().Losses {
		losses = append(losses, lossOf(stored))
	}
	return losses
}

// splitLosses returns copies of the losses that have happened, and of the one that is pending, if any.
func (l *Log) splitLosses() (past []format.Loss, pending *format.Loss) {
	past = slices.Clone(l.currentCatalog().Losses)
	last := len(past) - 1
	if last >= 0 && !past[last].Done && past[last].Timeline == l.History().Timeline {
		latest := past[last]
		return past[:last], &latest
	}
	return past, nil
}

// storeLosses needs writeMu.
func (l *Log) storeLosses(losses []format.Loss) error {
	c := l.currentCatalog()
	if slices.Equal(c.Losses, losses) {
		return nil
	}
	c.Losses = losses
	return l.storeCatalog(c)
}

// RecordLoss counts and stores what a fork of the current timeline drops. It
// returns the zero Loss if that cannot have been acknowledged.
func (l *Log) RecordLoss(at pglogrepl.LSN) (Loss, error) { return l.RecordLossAs(at, Lost) }

// RecordLossAs is RecordLoss for a caller that may know better than to count it.
func (l *Log) RecordLossAs(at pglogrepl.LSN, verdict Verdict) (Loss, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	return l.recordLoss(at, verdict)
}

// recordLoss makes the WAL from a position on the pending loss, in place of one
// that did not come to pass. It needs writeMu, and maintainMu so that what it
// counts is not pruned meanwhile.
func (l *Log) recordLoss(at lsn, verdict Verdict) (Loss, error) {
	p, err := l.positions()
	if err != nil {
		return Loss{}, err
	}
	past, pending := l.splitLosses()
	isRecorded := pending != nil && pending.From == at && pending.To >= p.vouched()
	if isRecorded && (Verdict(pending.Verdict) != Lost || verdict == Lost) {
		return lossOf(*pending), nil
	}
	if at >= p.vouched() {
		return Loss{}, l.storeLosses(past)
	}
	loss := format.Loss{Timeline: l.History().Timeline, From: at, To: p.vouched(), Verdict: string(verdict)}
	for _, earlier := range past {
		if earlier.Timeline == loss.Timeline && earlier.From == at {
			loss.Repeat++
		}
	}
	loss.Commits, err = l.countCommits(p, at)
	if err != nil {
		return Loss{}, l.noteDamage(err)
	}
	if at < p.oldest { // what retention has removed cannot be counted, and must not pass for nothing
		loss.Commits = max(loss.Commits, 1)
	}
	if err := l.flushAndMark(); err != nil { // so that a crash keeps what was counted
		return Loss{}, err
	}
	if err := l.storeLosses(append(past, loss)); err != nil {
		return Loss{}, err
	}
	l.logLoss(lossOf(loss))
	return lossOf(loss), nil
}

func (l *Log) logLoss(loss Loss) {
	level := zap.WarnLevel
	if loss.LostCommits() > 0 {
		level = zap.ErrorLevel
	}
	l.options.Logger.Log(level, "the upstream lacks WAL that may have been acknowledged",
		zap.Uint64("lost_commits", loss.LostCommits()), zap.String("verdict", string(loss.Verdict)),
		zap.Uint32("timeline", loss.Timeline), zap.Stringer("from", loss.From), zap.Stringer("to", loss.To),
		zap.String("set_aside_in", l.fs.Path(loss.Directory())))
}

// countCommits counts the vouched records that end beyond a position. It passes
// over whatever does not parse, and needs writeMu.
func (l *Log) countCommits(p positions, beyond lsn) (commits uint64, err error) {
	count := func(record *wal.Record) bool {
		if record.End > beyond && record.IsAwaited() {
			commits++
		}
		return true
	}
	// A fork lies between two records. A difference may lie within one, but that is beyond the anchor.
	from := max(min(beyond, p.anchor), p.oldest)
	scanner := wal.NewScanner(l.layout, l.History().Timeline, from)
	err = l.writerReader.each(from, p.vouched(), func(piece []byte, at lsn) error {
		_ = l.scanPast(&scanner, piece, at, count)
		return nil
	})
	return commits, err
}

// AcceptLosses stops counting every loss on record, and returns those that counted until now.
func (l *Log) AcceptLosses() (accepted []Loss, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	losses := slices.Clone(l.currentCatalog().Losses)
	for i, stored := range losses {
		if lossOf(stored).LostCommits() > 0 {
			accepted = append(accepted, lossOf(stored))
			losses[i].Verdict = string(Accepted)
		}
	}
	return accepted, l.storeLosses(losses)
}
