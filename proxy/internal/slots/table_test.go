package slots

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

type bench struct {
	*fixture.Fixture
	*Table
	announced int
}

func newBench(t *testing.T, lines ...string) *bench {
	b := &bench{Fixture: fixture.New(t, lines...)}
	b.Table = New(b.Settings, b.Store)
	b.OnXminsChange(func() { b.announced++ })
	b.Must(b.CreateFile())
	return b
}

func (b *bench) claim(name string, by uint32) *Claim {
	claim, err := b.Claim(name, by)
	b.Must(err)
	return claim
}

// afterCrash returns the slots that a restart would find.
func (b *bench) afterCrash() []status.Slot {
	again := New(b.Settings, b.Store)
	b.Must(again.Load())
	return again.Status()
}

func (b *bench) needed() (needed wal.LSN) {
	b.WithNeeded(math.MaxUint64, func(at wal.LSN) { needed = at })
	return needed
}

func requireCode(t *testing.T, err error, code string) {
	t.Helper()
	var refusal *pgserver.Error
	if !errors.As(err, &refusal) || refusal.Code != code {
		t.Errorf("got %v, want SQLSTATE %s", err, code)
	}
}

func TestASlotHasOneOwnerAtATime(t *testing.T) {
	b := newBench(t, "slots: {max: 2}")
	b.Must(b.Add("a", 0))
	requireCode(t, b.Add("a", 0), pgerrcode.DuplicateObject)
	b.Must(b.AddTemporary("t", 0, 1))
	requireCode(t, b.Add("b", 0), pgerrcode.ConfigurationLimitExceeded)

	claim := b.claim("a", 1)
	_, err := b.Claim("a", 2)
	requireCode(t, err, pgerrcode.ObjectInUse)
	freed, err := b.Drop("a", 2)
	requireCode(t, err, pgerrcode.ObjectInUse)
	claim.Close()
	<-freed

	b.claim("t", 1).Close()
	_, err = b.Claim("t", 2) // a temporary slot stays with its connection
	requireCode(t, err, pgerrcode.ObjectInUse)
	b.DropTemporary(1)
	if list := b.Status(); len(list) != 1 || list[0].Name != "a" || list[0].Active {
		t.Errorf("left %+v", list)
	}
}

func TestWALIsKeptUntilASlotsPositionIsStored(t *testing.T) {
	b := newBench(t)
	b.Must(b.Add("a", 100))
	b.claim("a", 1).Flushed(200, 0)
	if got := b.needed(); got != 100 {
		t.Errorf("before the save, WAL is needed from %d", got)
	}
	b.Must(b.Save())
	if got := b.needed(); got != 200 {
		t.Errorf("after the save, WAL is needed from %d", got)
	}
}

func TestXminsThatKeepMoreAreStoredAndAnnouncedAtOnce(t *testing.T) {
	b := newBench(t)
	b.StartLog()
	b.Must(b.Add("a", 0))
	claim := b.claim("a", 1)
	for _, step := range []struct {
		xmin, stored uint64
		announced    int
	}{{500, 500, 1}, {600, 500, 1}, {400, 400, 2}} {
		b.Must(claim.SetXmins(Xmins{Xmin: step.xmin}))
		if stored := b.afterCrash()[0].Xmin; stored != step.stored || b.announced != step.announced {
			t.Errorf("%+v: stored %d, after %d announcements", step, stored, b.announced)
		}
	}
}

func TestAnInvalidatedSlotKeepsNothingUntilItsClientIsBack(t *testing.T) {
	b := newBench(t)
	b.Must(b.Add("behind", 100))
	b.Must(b.Add("level", 200))
	b.Must(b.Add("unreserved", 0))
	if names := b.InvalidateBelow(200); !slices.Equal(names, []string{"behind"}) || b.announced != 1 {
		t.Errorf("invalidated %q, with %d announcements", names, b.announced)
	}
	claim := b.claim("behind", 1)
	claim.Flushed(150, 200)
	if !b.Status()[0].Invalidated {
		t.Error("a report of WAL that is gone made the slot good")
	}
	claim.Flushed(250, 200)
	if slot := b.Status()[0]; slot.Invalidated || slot.Restart != 250 {
		t.Errorf("the slot is %+v", slot)
	}
}

func TestOnlyAnIdleSlotsXminsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, "slots: {xmin_timeout: 1h}")
		b.Must(b.Add("a", 0))
		claim := b.claim("a", 1)
		b.Must(claim.SetXmins(Xmins{Xmin: 500}))
		time.Sleep(2 * time.Hour)
		if names := b.ExpireXmins(); names != nil {
			t.Error("a slot in use expired")
		}
		claim.Close()
		time.Sleep(time.Hour - time.Nanosecond)
		if names := b.ExpireXmins(); names != nil {
			t.Error("a slot expired early")
		}
		time.Sleep(time.Nanosecond)
		if names := b.ExpireXmins(); len(names) != 1 || b.Status()[0].Xmin != 0 {
			t.Errorf("expired %q", names)
		}
	})
}

func TestAForkCutsSlotsBack(t *testing.T) {
	b := newBench(t)
	b.StartLog()
	fork := b.Commit()
	b.Must(b.Add("a", b.Commit()))
	b.Fork(fork)
	if at, _ := b.Restart("a"); at != fork {
		t.Errorf("the slot is at %s, and the fork at %s", at, fork)
	}
}

func TestAnAdminNeverMakesASlotKeepLessByImport(t *testing.T) {
	b := newBench(t)
	b.StartLog()
	first, second := b.Commit(), b.Commit()
	b.Must(b.Import(b.Log, "a", first, Xmins{Xmin: 500}))
	b.Must(b.Import(b.Log, "a", second, Xmins{Xmin: 600, CatalogXmin: 400}))
	if got := b.afterCrash()[0]; got.Restart != status.LSN(first) || got.Xmin != 500 || got.CatalogXmin != 400 {
		t.Errorf("the slot is %+v", got)
	}
	requireCode(t, b.Import(b.Log, "a", fixture.Start-1, Xmins{}), pgerrcode.UndefinedFile)
	b.Must(b.Advance(b.Log, "a", 0))
	requireCode(t, b.Advance(b.Log, "a", first), pgerrcode.ObjectNotInPrerequisiteState)
}

func TestAChangeThatCannotBeStoredIsUndone(t *testing.T) {
	b := newBench(t)
	b.StartLog()
	b.Must(b.Create(b.Log, "a", 0))
	before := b.Status()
	b.Must(b.Store.Dir.MakeDir(slotsFile + disk.TempSuffix + "/in-the-way"))

	_, dropErr := b.Drop("a", 0)
	for _, err := range []error{dropErr, b.Add("b", 0), b.Create(b.Log, "c", 0), b.Advance(b.Log, "a", 0)} {
		requireCode(t, err, pgerrcode.IOError)
	}
	if after := b.Status(); !slices.Equal(after, before) {
		t.Errorf("the slots went from %+v to %+v", before, after)
	}
}

func TestTheMostSlotsThatCanBeMadeCanBeReadBack(t *testing.T) {
	t.Parallel()
	b := newBench(t, "slots: {max: 1000000}")
	b.StartLog()
	var refusal error
	b.lock()
	for n := 0; refusal == nil; n++ {
		long := record{Name: fmt.Sprintf("%063d", n), Restart: fixture.Start, IdleSince: time.Now()}
		refusal = b.insert(&slot{record: long})
	}
	b.mu.Unlock()
	b.Must(b.Save())
	if got := len(b.afterCrash()); got != mostSlots || !errors.Is(refusal, errFull) {
		t.Errorf("%d slots were read back, after %v", got, refusal)
	}
}
