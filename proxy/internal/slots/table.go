// Package slots is the proxy's physical replication slots, and their file.
//
// Creating and dropping a slot are durable at once, in writes that a crowd shares
// (save.go) and that a full disk does not stop (reserve.go). Positions are stored
// lazily, so retention and feedback go by the stored slots as well as the live ones.
//
// In a group, every proxy has a copy of each durable slot. The proxies exchange
// ledgers (links.go, exchange.go), merge them (ledger.go), and make their tables
// agree with the result (copies.go). None leads, and none is needed by another.
package slots

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// record is what the file has of a slot.
type record struct {
	Name        string  `json:"name"`
	Restart     wal.LSN `json:"restart_lsn"` // zero reserves nothing
	Invalidated bool    `json:"invalidated"`
	Xmins
	// IdleSince is zero while a client has the slot.
	IdleSince time.Time `json:"idle_since,omitzero"`
	// ForMember is set on a slot that lasts only while a member of Patroni's follows a proxy.
	ForMember bool `json:"for_member,omitzero"`
	// Shared is the stamp of the holds that the slot last agreed with. It is empty if the group has yet to hear of it.
	Shared string `json:"shared,omitzero"`
}

type slot struct {
	record
	temporary bool
	owner     uint32        // the connection that has it, or zero
	freed     chan struct{} // closed when the owner lets go
	news      news
	activeOn  string // another proxy on which it has a client

	report report // guarded by inbox.mu
	// hasClientsXmins is set while Xmins are what the slot's client last said.
	hasClientsXmins atomic.Bool
}

// free needs Table.mu.
func (s *slot) free() {
	if s.owner != 0 {
		close(s.freed)
		s.owner = 0
		s.hasClientsXmins.Store(false)
		s.IdleSince = time.Now()
	}
}

// Table is all the slots.
type Table struct {
	settings     *settings.Live
	store        *store.Store
	logger       *zap.Logger
	xminsChanged event.Event

	// writer names this run of the proxy in the ledger. Later runs tend to sort later.
	writer    string
	links     links
	reloaded  event.Signal
	asked     chan struct{}
	markAsked func()

	// saveMu is held to write the file, and is taken before mu.
	saveMu  sync.Mutex
	reserve disk.Reserve
	noRoom  atomic.Pointer[error] // why the reserve is short

	inbox inbox

	mu    sync.Mutex // taken by lock
	slots map[string]*slot
	// temporaries has the temporary slots of each owner, so that a connection's end need not look at the rest.
	temporaries map[uint32][]*slot
	stored      []record
	waiting     *batch // or nil
	failed      error  // a failed flush

	ledger, storedLedger ledger
	serial               uint64
	peers                map[*link]sender
}

// New returns an empty table. Load fills it.
func New(live *settings.Live, dataDir *store.Store) *Table {
	t := &Table{
		settings: live,
		store:    dataDir,
		logger:   dataDir.Logger(),
		writer:   fmt.Sprintf("%09x%.12s", time.Now().Unix(), rand.Text()),
		reloaded: event.NewSignal(),
		asked:    make(chan struct{}),
		slots:    map[string]*slot{},
		ledger:   newLedger(),
		peers:    map[*link]sender{},
		reserve:  newReserve(dataDir.Dir),

		temporaries: map[uint32][]*slot{},
	}
	t.markAsked = sync.OnceFunc(func() { close(t.asked) })
	live.OnChange(t.reloaded.Wake)
	dataDir.AfterFork(t.cutBack)
	return t
}

// OnXminsChange calls listener when the upstream should hear of the slots' xmins
// at once. A client that merely advances its xmins can wait.
func (t *Table) OnXminsChange(listener func()) { t.xminsChanged.Listen(listener) }

var errFull = &pgserver.Error{
	Code:    pgerrcode.ConfigurationLimitExceeded,
	Message: "all replication slots are in use",
	Hint:    "Free one or increase slots.max.",
}

func errExists(name string) error {
	return pgserver.Errorf(pgerrcode.DuplicateObject, "replication slot %q already exists", name)
}

func errMissing(name string) error {
	return pgserver.Errorf(pgerrcode.UndefinedObject, "replication slot %q does not exist", name)
}

func errActive(s *slot) error {
	if s.owner == 0 {
		return pgserver.Errorf(pgerrcode.ObjectInUse, "replication slot %q is active on proxy %q", s.Name, s.activeOn)
	}
	return pgserver.Errorf(pgerrcode.ObjectInUse, "replication slot %q is active for PID %d", s.Name, s.owner)
}

// Add makes a slot that keeps WAL from restart, or none if that is zero.
func (t *Table) Add(name string, restart wal.LSN) error {
	if err := t.checkRoom(); err != nil && !t.has(name) {
		return err
	}
	return t.change(func() (undo func(), err error) {
		s := &slot{record: record{Name: name, Restart: restart, IdleSince: time.Now()}}
		return func() { t.forget(name) }, t.insert(s)
	})
}

func (t *Table) has(name string) bool {
	_, missing := t.Restart(name)
	return missing == nil
}

// forget removes a durable slot from the group. It needs mu.
func (t *Table) forget(name string) {
	delete(t.slots, name)
	t.ledger.drop(name)
}

// AddTemporary is Add for a slot that lasts until DropTemporary of its owner.
func (t *Table) AddTemporary(name string, restart wal.LSN, owner uint32) error {
	s := &slot{record: record{Name: name, Restart: restart}, temporary: true, owner: owner, freed: make(chan struct{})}
	t.lock()
	defer t.mu.Unlock()
	if err := t.insert(s); err != nil {
		return err
	}
	t.temporaries[owner] = append(t.temporaries[owner], s)
	return nil
}

// insert needs mu.
func (t *Table) insert(s *slot) error {
	if err := protocol.CheckSlotName(s.Name); err != nil {
		return err
	}
	if t.slots[s.Name] != nil {
		return errExists(s.Name)
	}
	if t.isFull() {
		return errFull
	}
	t.slots[s.Name] = s
	return nil
}

// mostSlots bounds slots.max, so that the files stay small enough to be read back.
const mostSlots = 100_000

// isFull needs mu.
func (t *Table) isFull() bool { return len(t.slots) >= min(t.settings.Get().Slots.Max, mostSlots) }

// Drop removes a slot on behalf of a connection, or of none if by is zero. If
// another has the slot, the error comes with a channel that closes when it is worth trying again.
func (t *Table) Drop(name string, by uint32) (freed <-chan struct{}, err error) {
	if t.dropOwnTemporary(name, by) {
		return nil, nil
	}
	t.links.sync() // to find out whether the slot has a client on another proxy
	wasRemoved := false
	err = t.change(func() (undo func(), err error) {
		s := t.slots[name]
		if freed, err = checkDrop(s, name, by); err != nil {
			return nil, err
		}
		t.forget(name)
		s.free()
		wasRemoved = true
		return func() { t.restore(s) }, nil
	})
	if wasRemoved {
		t.xminsChanged.Fire()
	}
	return freed, err
}

// checkDrop needs mu. The slot is nil if there is none.
func checkDrop(s *slot, name string, by uint32) (freed <-chan struct{}, err error) {
	switch {
	case s == nil:
		return nil, errMissing(name)
	case s.owner != 0 && s.owner != by:
		return s.freed, errActive(s)
	case s.activeOn != "":
		later := make(chan struct{})
		time.AfterFunc(exchangeInterval, func() { close(later) })
		return later, errActive(s)
	}
	return nil, nil
}

// restore undoes a drop. It needs mu.
func (t *Table) restore(s *slot) {
	s.Shared = ""
	t.slots[s.Name] = s
}

func (t *Table) dropOwnTemporary(name string, owner uint32) (dropped bool) {
	return t.dropTemporaries(owner, func(s *slot) bool { return s.Name == name })
}

// DropTemporary removes a connection's temporary slots.
func (t *Table) DropTemporary(owner uint32) {
	t.dropTemporaries(owner, func(*slot) bool { return true })
}

func (t *Table) dropTemporaries(owner uint32, chosen func(*slot) bool) (dropped bool) {
	t.lock()
	var kept []*slot
	for _, s := range t.temporaries[owner] {
		if !chosen(s) {
			kept = append(kept, s)
			continue
		}
		dropped = true
		s.free()
		if t.slots[s.Name] == s { // a drop that was undone may have taken the name back
			delete(t.slots, s.Name)
		}
	}
	if t.temporaries[owner] = kept; kept == nil {
		delete(t.temporaries, owner)
	}
	t.mu.Unlock()
	if dropped {
		t.xminsChanged.Fire()
	}
	return dropped
}

// alter offers each slot to change, under mu. It announces those that it took, and returns their names.
func (t *Table) alter(change func(*slot) (changed bool)) (names []string) {
	t.lock()
	for _, s := range t.slots {
		if change(s) {
			names = append(names, s.Name)
		}
	}
	t.mu.Unlock()
	if len(names) > 0 {
		t.xminsChanged.Fire()
	}
	return names
}

// Restart returns where a slot keeps WAL from, which may be zero. It fails if there is no such slot.
func (t *Table) Restart(name string) (wal.LSN, error) {
	t.lock()
	defer t.mu.Unlock()
	s := t.slots[name]
	if s == nil {
		return 0, errMissing(name)
	}
	return s.Restart, nil
}

// Status lists the slots by name.
func (t *Table) Status() []status.Slot {
	t.lock()
	defer t.mu.Unlock()
	list := []status.Slot{}
	for _, s := range t.sorted() {
		list = append(list, status.Slot{
			Name:          s.Name,
			Restart:       status.LSN(s.Restart),
			Active:        s.owner != 0,
			ActiveOn:      s.activeOn,
			Temporary:     s.temporary,
			Invalidated:   s.Invalidated,
			Xmin:          s.Xmin,
			CatalogXmin:   s.CatalogXmin,
			InactiveSince: s.IdleSince,
		})
	}
	return list
}

// sorted needs mu.
func (t *Table) sorted() []*slot {
	sorted := make([]*slot, 0, len(t.slots))
	for _, name := range slices.Sorted(maps.Keys(t.slots)) {
		sorted = append(sorted, t.slots[name])
	}
	return sorted
}
