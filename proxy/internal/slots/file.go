package slots

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
)

const (
	slotsFile = "slots"
	// ledgerFile is written first, so that the slots never claim to be shared in a ledger that lacks them.
	ledgerFile = "group-slots"
	// reserveFile keeps room to store the slots. Only they can free a full disk, by letting go of WAL.
	reserveFile = "reserve"
	reserveSize = 512 << 10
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
	t.mu.Lock()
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
}

// Save stores the durable slots if they have changed. After a failed flush it fails for good.
func (t *Table) Save() error {
	t.saveMu.Lock()
	defer t.saveMu.Unlock()
	next, changed, err := t.snapshot()
	if err != nil || !changed {
		return err
	}
	err = t.write(next)
	t.mu.Lock()
	defer t.mu.Unlock()
	if disk.IsFailedSync(err) {
		t.failed = err
	}
	if err != nil {
		return err
	}
	t.stored = next.durable
	if next.ledger != nil {
		t.storedLedger = *next.ledger
	}
	return nil
}

func (t *Table) snapshot() (next contents, changed bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.publish()
	next.durable = []record{}
	for _, s := range t.sorted() {
		if !s.temporary {
			next.durable = append(next.durable, s.record)
		}
	}
	if !t.ledger.equal(t.storedLedger) {
		next.ledger = new(t.ledger.clone())
	}
	return next, next.ledger != nil || !slices.Equal(next.durable, t.stored), t.failed
}

func (c contents) writeTo(dir disk.FS) error {
	if c.ledger != nil {
		if err := disk.WriteRecord(dir, ledgerFile, c.ledger); err != nil {
			return err
		}
	}
	return disk.WriteRecord(dir, slotsFile, c.durable)
}

// write needs saveMu.
func (t *Table) write(next contents) error {
	dir := t.store.Dir
	err := next.writeTo(dir)
	if disk.IsFull(err) {
		if dir.Remove(reserveFile) != nil {
			return err
		}
		t.hasReserve = false
		return next.writeTo(dir)
	}
	if err == nil && !t.hasReserve { // tried again with each write until there is room
		t.hasReserve = disk.WriteFile(dir, reserveFile, make([]byte, reserveSize)) == nil
	}
	return err
}

// saveOrUndo stores a change and tells the group. It calls undo, under mu, if the change cannot be stored.
func (t *Table) saveOrUndo(undo func()) error {
	err := t.Save()
	if err == nil {
		t.links.sync()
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
