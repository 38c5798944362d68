package slots

import (
	"slices"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
)

const (
	slotsFile = "slots"
	// reserveFile keeps room to store the slots. Only they can free a full disk, by letting go of WAL.
	reserveFile = "reserve"
	reserveSize = 512 << 10
)

// CreateFile comes before a new log, so that from then on a missing file is damage.
func (t *Table) CreateFile() error { return disk.WriteRecord(t.store.Dir, slotsFile, []record{}) }

// Load reads the file, once the store is open and before any other use.
func (t *Table) Load() error {
	if !t.store.HasLog() {
		return nil
	}
	if err := disk.ReadRecord(t.store.Dir, slotsFile, &t.stored); err != nil {
		return err
	}
	for _, r := range t.stored {
		if r.IdleSince.IsZero() {
			r.IdleSince = time.Now()
		}
		t.slots[r.Name] = &slot{record: r}
	}
	return nil
}

// Save stores the durable slots if they have changed. After a failed flush it fails for good.
func (t *Table) Save() error {
	t.saveMu.Lock()
	defer t.saveMu.Unlock()
	durable, changed, err := t.snapshot()
	if err != nil || !changed {
		return err
	}
	err = t.write(durable)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.stored = durable
	} else if disk.IsFailedSync(err) {
		t.failed = err
	}
	return err
}

func (t *Table) snapshot() (durable []record, changed bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	durable = []record{}
	for _, s := range t.sorted() {
		if !s.temporary {
			durable = append(durable, s.record)
		}
	}
	return durable, !slices.Equal(durable, t.stored), t.failed
}

// write needs saveMu.
func (t *Table) write(durable []record) error {
	dir := t.store.Dir
	err := disk.WriteRecord(dir, slotsFile, durable)
	if disk.IsFull(err) {
		if dir.Remove(reserveFile) != nil {
			return err
		}
		t.hasReserve = false
		return disk.WriteRecord(dir, slotsFile, durable)
	}
	if err == nil && !t.hasReserve { // tried again with each write until there is room
		t.hasReserve = disk.WriteFile(dir, reserveFile, make([]byte, reserveSize)) == nil
	}
	return err
}

// saveOrUndo calls undo, under mu, if a change cannot be stored.
func (t *Table) saveOrUndo(undo func()) error {
	err := t.Save()
	if err == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	undo()
	code := pgerrcode.IOError
	if disk.IsFull(err) {
		code = pgerrcode.DiskFull
	}
	return pgserver.Errorf(code, "cannot store replication slots: %v", err)
}
