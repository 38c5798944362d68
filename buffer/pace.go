package buffer

import (
	"errors"

	"github.com/jackc/pglogrepl"
)

// maxUnsealed is how many segments may await sealing before the writer helps. Recovery reads them all.
const maxUnsealed = 2 * roundSize

// MakeRoom keeps a writer from outrunning Run. Call it before a write that takes the log to end, in a new segment.
//
// If the segments up to there take no more than limit bytes, and sealing has kept up, it does nothing.
// Otherwise the caller does a round of Run's work, in the midst of which retain should call Forget.
// It waits only for the disk, and never for room: WAL that must stay does not stop the writer.
func (l *Log) MakeRoom(end pglogrepl.LSN, limit int64, retain func()) error {
	segment := lsn(l.layout.SegmentSize)
	filesEnd := l.layout.NextSegment(end)
	l.mu.Lock()
	// The segment before a new one cannot go until the mark has left it.
	fits := filesEnd <= l.pruned+max(lsn(limit), 2*segment)
	sealingKeepsUp := filesEnd <= l.sums.Start+maxUnsealed*segment
	l.mu.Unlock()
	if fits && sealingKeepsUp {
		return nil
	}

	l.writeMu.Lock()
	err := l.flushLane(writerLane)
	l.writeMu.Unlock()
	// On a full disk one step may fail, and a later one still free some space.
	err = errors.Join(err, l.advanceMark(), l.helpWith(l.seal))
	retain()
	return errors.Join(err, l.advanceMark(), l.helpWith(l.prune))
}

// helpWith does one round of seal or prune. The rest is left to Run, so that no commit waits for a long backlog.
func (l *Log) helpWith(round func() (hasMore bool, err error)) error {
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	_, err := l.positions()
	if err == nil {
		_, err = round()
	}
	return err
}
