package buffer

import (
	"errors"
	"fmt"
)

// ErrRewound ends every Reader of a log that has gone back to an ancestor. It is an ErrRetracted.
var ErrRewound = fmt.Errorf("the log has left its timeline for another branch: %w", ErrRetracted)

// Rewind takes the log back to where it left an ancestor timeline, so that it
// can then Fork to a rival branch, even one with the same number. What lies
// beyond is set aside. Like a fork, it happens with one write of the mark.
func (l *Log) Rewind(timeline uint32) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	p, err := l.eraseDirty()
	if err != nil {
		return err
	}
	current := l.History()
	ancestor, err := l.currentCatalog().History(l.fs, timeline)
	if err != nil {
		return l.noteDamage(err)
	}
	at, isAncestor := current.Shared(timeline)
	switch {
	case !isAncestor || !current.Continues(ancestor) || p.Fenced():
		return fmt.Errorf("the log cannot go back from timeline %d to timeline %d", current.Timeline, timeline)
	case l.hasLeftovers:
		return errors.New("WAL that an earlier fork dropped is not set aside yet: make room, and restart the proxy")
	}
	at = min(at, p.confirmed)
	sums, err := l.prepareSwitch(ancestor, at, nil)
	if err != nil {
		return err
	}
	if err := l.commitSwitch(ancestor, at, sums, 0); err != nil {
		return err
	}
	// The rival's files may get the very names of those that have just been dropped.
	l.writerReader.close()
	if l.hasLeftovers {
		return l.fail(errors.New("cannot set aside the timeline that the log has left"))
	}
	return nil
}
