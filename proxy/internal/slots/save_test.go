package slots

import (
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/disk"
)

func (b *bench) untilWaiting(changes int) {
	b.Until("a change to wait for the disk", func() bool {
		b.lock()
		defer b.mu.Unlock()
		return b.waiting != nil && len(b.waiting.undos) == changes
	})
}

func TestChangesThatBuildOnEachOtherAreUndoneTogether(t *testing.T) {
	for name, inOneWrite := range map[string]bool{"in one write": true, "in the next write": false} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.Must(b.Add("a", 100))
			before := b.Status()
			b.Must(b.Store.Dir.MakeDir(slotsFile + disk.TempSuffix + "/in-the-way"))

			var commands sync.WaitGroup
			b.saveMu.Lock()
			commands.Go(func() {
				_, err := b.Drop("a", 0)
				requireCode(t, err, pgerrcode.IOError)
			})
			b.untilWaiting(1)
			first, changes := b.waiting, 2
			if !inOneWrite {
				_, _, err := b.beginBatch()
				b.Must(err)
				changes = 1
			}
			commands.Go(func() { requireCode(t, b.Add("a", 200), pgerrcode.IOError) })
			b.untilWaiting(changes)
			if !inOneWrite {
				first.failure = disk.Damaged(b.Store.Dir, slotsFile, "its write failed")
				b.failBatch(first, first.failure)
			}
			b.saveMu.Unlock()
			commands.Wait()
			if after := b.Status(); !slices.Equal(after, before) {
				t.Errorf("the slots went from %+v to %+v", before, after)
			}
		})
	}
}

func TestAStreamingClientNeverWaitsForTheTable(t *testing.T) {
	b := newBench(t)
	b.Must(b.Add("a", 300))
	claim := b.claim("a", 1)
	b.Must(claim.SetXmins(Xmins{Xmin: 500}))

	b.lock()
	claim.Flushed(400, 0)
	claim.Flushed(200, 0)
	b.Must(claim.SetXmins(Xmins{Xmin: 600}))
	b.mu.Unlock()
	if needed, slot := b.needed(), b.Status()[0]; needed != 200 || slot.Xmin != 600 {
		t.Errorf("WAL is needed from %d, and the slot is %+v", needed, slot)
	}
}

func TestXminsAreStoredAtOnceAfterAnInvalidation(t *testing.T) {
	b := newBench(t)
	b.StartLog()
	b.Must(b.Add("a", 100))
	claim := b.claim("a", 1)
	b.Must(claim.SetXmins(Xmins{Xmin: 500}))

	b.lock()
	b.Must(claim.SetXmins(Xmins{Xmin: 600}))
	b.slots["a"].invalidate()
	b.mu.Unlock()
	b.Must(b.Save())
	if stored := b.afterCrash()[0].Xmin; stored != 0 {
		t.Errorf("the invalidated slot holds xmin %d", stored)
	}
	b.Must(claim.SetXmins(Xmins{Xmin: 700}))
	if stored := b.afterCrash()[0].Xmin; stored != 700 {
		t.Errorf("stored xmin %d", stored)
	}
}

func TestOnlyItsOwnerDropsATemporarySlot(t *testing.T) {
	b := newBench(t)
	b.Must(b.AddTemporary("a", 0, 1))
	b.Must(b.AddTemporary("b", 0, 1))
	_, err := b.Drop("a", 2)
	requireCode(t, err, pgerrcode.ObjectInUse)
	_, err = b.Drop("a", 1)
	b.Must(err)
	b.Must(b.AddTemporary("a", 0, 2))
	b.DropTemporary(1)
	if list := b.Status(); len(list) != 1 || list[0].Name != "a" || len(b.temporaries) != 1 {
		t.Errorf("left %+v, of %d owners", list, len(b.temporaries))
	}
}
