package slots

import (
	"github.com/walproxy/walproxy/internal/disk"
)

// This file keeps room to store the slots. Only they can free a full disk, by letting go of WAL.

const (
	// roomPerEntry is more than a slot, a hold or a writer takes in a file, whatever its client reports.
	roomPerEntry = 512
	leastRoom    = 256 << 10
)

func newReserve(dir disk.Dir) disk.Reserve {
	return disk.Reserve{Dir: dir, Spares: []string{"reserve", "reserve-2", "reserve-3"}}
}

// room is what either file may grow to without a new slot. It needs mu.
func (t *Table) room(durableSlots int) int64 {
	entries := len(t.ledger.Seen)
	for _, holds := range t.ledger.Slots {
		entries += len(holds)
	}
	return max(leastRoom, roomPerEntry*int64(max(entries, durableSlots)))
}

// fillReserve follows each save, so it is tried again until there is room. It needs saveMu.
func (t *Table) fillReserve(stored contents) {
	var err error
	if len(stored.durable) > 0 {
		err = t.reserve.Fill(stored.room)
	}
	if disk.IsFull(err) {
		t.noRoom.Store(&err)
	} else {
		t.noRoom.Store(nil)
	}
}

// checkRoom refuses a new slot while the reserve cannot grow with the files: it might then never be dropped.
func (t *Table) checkRoom() error {
	if t.noRoom.Load() == nil {
		return nil
	}
	_ = t.Save() // which looks again
	if err := t.noRoom.Load(); err != nil {
		return errCannotStore(*err)
	}
	return nil
}
