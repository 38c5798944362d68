package groupsim

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// log stands in for buffer.Log, and its positions mean the same.
type log struct {
	walCopy
	ballot.Standing
	// oldest is where a new log began. It has records before there only for the checks to read.
	oldest                                               wal.LSN
	mark, confirmed, durable, recovered, ahead, released wal.LSN
	lastHost                                             string
}

func (l *log) String() string {
	return fmt.Sprintf("%s from %d confirmed %d vouched %d newest %d fenced %d promise %s spent %s followed %s "+
		"learning %t catch-up %d",
		l.walCopy, uint64(l.oldest), uint64(l.confirmed), uint64(l.vouched()), l.NewestTimeline, l.FencedTimeline,
		short(l.Promise), short(l.Spent), short(l.Followed), l.Learning, uint64(l.CatchUp))
}

func (l *log) vouched() wal.LSN { return max(l.confirmed, l.recovered, l.ahead) }

func (l *log) lineage() lineage.Lineage {
	return lineage.Lineage{
		SystemID:  systemID,
		History:   l.history,
		Confirmed: l.confirmed,
		Standing:  l.Standing,
		LastHost:  l.lastHost,
	}
}

// witness is the last record before a position.
func (l *log) witness(_ context.Context, before wal.LSN) (wal.Range, error) {
	before = min(before, l.end())
	if before <= l.oldest {
		return wal.Range{}, nil
	}
	return wal.Range{From: before - 1, To: before}, nil
}

func (l *log) digest(ctx context.Context, r wal.Range) (string, error) {
	if r.From < l.oldest {
		return "", nil
	}
	return l.walCopy.digest(ctx, r)
}

// amend stores a new standing. A release ends with its fence.
func (l *log) amend(standing ballot.Standing) {
	l.Standing = standing
	l.Marked(l.mark)
	if !l.Fenced() {
		l.released = 0
	}
}

func (l *log) storeMark() {
	l.durable = l.end()
	l.mark = l.confirmed
	l.Marked(l.mark)
}

// retract drops the held tail from a position on.
func (l *log) retract(at wal.LSN) {
	l.records = l.records[:at]
	l.durable = min(l.durable, at)
	l.recovered = min(l.recovered, at)
	l.ahead = min(l.ahead, at)
}

// switchTo is a fork, or a rewind.
func (l *log) switchTo(history wal.History, at wal.LSN, heir ballot.Ballot) {
	l.storeMark()
	l.retract(at)
	l.history = history
	l.confirmed = at
	l.Entered(history.Timeline, heir)
	l.storeMark()
}

// recover keeps the WAL up to a position, of which only the mark's part is known to be confirmed.
func (l *log) recover(end wal.LSN) {
	l.records = l.records[:end]
	l.durable = end
	l.recovered = end
	l.ahead = 0
	l.confirmed = l.mark
}
