package proxy

import (
	"slices"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
)

const (
	slotsFile = "slots"
	// reserveFile keeps room to store the slots. Only they can free a full disk, by letting go of WAL.
	reserveFile = "reserve"
	reserveSize = 512 << 10
)

// create writes the file of a new data directory, so that its absence is damage from then on.
func (t *slotTable) create() error { return disk.WriteRecord(t.fs, slotsFile, []slot{}) }

func (t *slotTable) load() error {
	if err := disk.ReadRecord(t.fs, slotsFile, &t.stored); err != nil {
		return err
	}
	for _, s := range t.stored {
		if s.IdleSince.IsZero() {
			s.IdleSince = t.clock.Now()
		}
		t.slots[s.Name] = &s
	}
	return nil
}

// save stores the durable slots if they have changed.
func (t *slotTable) save() error {
	t.saveMu.Lock()
	defer t.saveMu.Unlock()
	durable := []slot{}
	t.mu.Lock()
	for _, s := range t.sorted() {
		if !s.temporary {
			durable = append(durable, slot{Name: s.Name, Restart: s.Restart, Invalidated: s.Invalidated, hold: s.hold, IdleSince: s.IdleSince})
		}
	}
	unchanged, err := slices.Equal(durable, t.stored), t.failed
	t.mu.Unlock()
	if unchanged || err != nil {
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

// write needs saveMu.
func (t *slotTable) write(durable []slot) error {
	err := disk.WriteRecord(t.fs, slotsFile, durable)
	if disk.IsFull(err) && t.fs.Remove(reserveFile) == nil {
		t.reserved = false
		return disk.WriteRecord(t.fs, slotsFile, durable)
	}
	if err == nil && !t.reserved { // tried again with each write until there is room
		t.reserved = disk.WriteFile(t.fs, reserveFile, make([]byte, reserveSize)) == nil
	}
	return err
}

func (t *slotTable) saveOrUndo(undo func()) error {
	err := t.save()
	if err == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	undo()
	if disk.IsFull(err) {
		return pgserver.Errorf("53100", "cannot store replication slots: %v", err)
	}
	return pgserver.Errorf("58030", "cannot store replication slots: %v", err)
}
