package slots

import (
	"slices"
	"sync"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// This file is when the files are written. All who ask during one write share
// the next, so nobody waits for more than two, however large the crowd.

// A batch is the changes that one write stores.
type batch struct {
	// wait returns the outcome. The first to call it does the writing.
	wait func() error
	// undos take the changes back, and need mu. They are in the order of the changes.
	undos []func()
	// failure is set if the changes were undone before their turn.
	failure error
}

// Save stores the durable slots if they have changed. After a failed flush it fails for good.
func (t *Table) Save() error {
	t.lock()
	b := t.nextBatch()
	t.mu.Unlock()
	return b.wait()
}

// nextBatch returns the batch that has yet to begin. It needs mu.
func (t *Table) nextBatch() *batch {
	if t.waiting == nil {
		b := new(batch)
		b.wait = sync.OnceValue(func() error { return t.saveBatch(b) })
		t.waiting = b
	}
	return t.waiting
}

// change runs apply under mu, stores what it did, and tells the group. What cannot be stored is undone.
func (t *Table) change(apply func() (undo func(), err error)) error {
	t.lock()
	undo, err := apply()
	if err != nil {
		t.mu.Unlock()
		return err
	}
	b := t.nextBatch()
	b.undos = append(b.undos, undo)
	t.mu.Unlock()

	if err := b.wait(); err != nil {
		return errCannotStore(err)
	}
	t.links.sync()
	return nil
}

func errCannotStore(cause error) error {
	code := pgerrcode.IOError
	if disk.IsFull(cause) {
		code = pgerrcode.DiskFull
	}
	return pgserver.Errorf(code, "cannot store replication slots: %v", cause)
}

func (t *Table) saveBatch(b *batch) error {
	t.saveMu.Lock()
	defer t.saveMu.Unlock()
	if b.failure != nil {
		return b.failure
	}
	next, changed, err := t.beginBatch()
	if err == nil && changed {
		err = next.writeTo(t.reserve)
	}
	if err != nil {
		t.failBatch(b, err)
		return err
	}
	t.finishBatch(next)
	t.fillReserve(next)
	return nil
}

// beginBatch closes the waiting batch, and returns the table as it left it. It needs saveMu.
func (t *Table) beginBatch() (next contents, changed bool, err error) {
	t.lock()
	defer t.mu.Unlock()
	t.waiting = nil
	next = t.snapshot()
	return next, next.ledger != nil || !slices.Equal(next.durable, t.stored), t.failed
}

func (t *Table) finishBatch(written contents) {
	t.lock()
	defer t.mu.Unlock()
	t.stored = written.durable
	if written.ledger != nil {
		t.storedLedger = *written.ledger
	}
}

// failBatch undoes a batch, newest change first. Later changes may build on
// it, as a new slot does on the drop of its namesake, so they fail too.
func (t *Table) failBatch(b *batch, cause error) {
	t.lock()
	defer t.mu.Unlock()
	if disk.IsFailedSync(cause) {
		t.failed = cause
	}
	undos := b.undos
	if later := t.waiting; later != nil && len(undos) > 0 {
		t.waiting = nil
		later.failure = cause
		undos = slices.Concat(undos, later.undos)
	}
	for _, undo := range slices.Backward(undos) {
		undo()
	}
}
