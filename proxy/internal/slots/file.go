package slots

import (
	"errors"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
)

const (
	slotsFile = "slots"
	// ledgerFile is written first, so that the slots never claim to be shared in a ledger that lacks them.
	ledgerFile = "group-slots"
)

// CreateFile comes before a new log, so that from then on a missing file is damage.
func (t *Table) CreateFile() error {
	if err := t.store.Dir.Remove(ledgerFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	heirs := t.formerSlots()
	if err := disk.WriteRecord(t.store.Dir, slotsFile, heirs); err != nil {
		return err
	}
	t.lock()
	defer t.mu.Unlock()
	t.stored = heirs
	for _, r := range heirs {
		t.slots[r.Name] = &slot{record: r}
	}
	return nil
}

// formerSlots are those of a log that was set aside. Their clients need the names,
// but the positions and xmins mean nothing in a new log.
func (t *Table) formerSlots() []record {
	heirs := []record{}
	dir := t.store.FormerDirectory()
	if dir == "" {
		return heirs
	}
	var former []record
	if err := disk.ReadRecord(t.store.Dir, dir+"/"+slotsFile, &former); err != nil {
		t.logger.Warn("the new log starts with no slots", zap.Error(err))
	}
	for _, r := range former {
		hasLostWAL := r.Invalidated || r.Restart != 0
		heirs = append(heirs,
			record{Name: r.Name, ForMember: r.ForMember, Invalidated: hasLostWAL, IdleSince: time.Now()})
	}
	return heirs
}

// Load reads the file, once the store is open and before any other use.
func (t *Table) Load() error {
	if !t.store.HasLog() {
		return nil
	}
	if err := disk.ReadRecord(t.store.Dir, slotsFile, &t.stored); err != nil {
		return err
	}
	hasLedger, err := t.loadLedger()
	if err != nil {
		return err
	}
	for _, r := range t.stored {
		if !hasLedger {
			r.Shared = ""
		}
		if r.IdleSince.IsZero() {
			r.IdleSince = time.Now()
		}
		t.slots[r.Name] = &slot{record: r}
	}
	return nil
}

// loadLedger does without a damaged file: the slots are then shared anew, and the group tells of the rest.
func (t *Table) loadLedger() (found bool, err error) {
	exists, err := disk.Exists(t.store.Dir, ledgerFile)
	if err != nil || !exists {
		return false, err
	}
	stored := newLedger()
	err = disk.ReadRecord(t.store.Dir, ledgerFile, &stored)
	if disk.IsDamage(err) {
		t.logger.Warn("slots that the group has lately dropped may come back", zap.Error(err))
		return false, nil
	}
	t.storedLedger = stored
	t.ledger = stored.clone()
	return true, err
}

// contents are what the files are to hold. The ledger is nil if its file is up to date.
type contents struct {
	durable []record
	ledger  *ledger
	// room is what the reserve needs for them.
	room int64
}

// snapshot needs mu.
func (t *Table) snapshot() (next contents) {
	t.publish()
	next.durable = make([]record, 0, len(t.slots))
	for _, s := range t.sorted() {
		if !s.temporary {
			next.durable = append(next.durable, s.record)
		}
	}
	if !t.ledger.equal(t.storedLedger) {
		next.ledger = new(t.ledger.clone())
	}
	next.room = t.room(len(next.durable))
	return next
}

func (c contents) writeTo(reserve disk.Reserve) error {
	if c.ledger != nil {
		if err := reserve.WriteRecord(ledgerFile, c.ledger); err != nil {
			return err
		}
	}
	return reserve.WriteRecord(slotsFile, c.durable)
}
