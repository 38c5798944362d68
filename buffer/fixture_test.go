package buffer

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

// fixture is a log, and a primary that a test drives by hand.
type fixture struct {
	testing.TB
	*Log
	disk    *simdisk.Disk // nil on a real disk
	primary *walgen.Stream
	feed    *Feed
	sent    lsn
	history []byte
}

// newFixture has a simulated disk, and no log on it yet.
func newFixture(t testing.TB, seed uint64) *fixture {
	f := &fixture{TB: t, disk: simdisk.New(rand.New(rand.NewPCG(seed, 0))), primary: walgen.New(tinyLayout, 1, 0x1000)}
	f.disk.SectorSize = func(name string) int {
		if strings.HasPrefix(name, format.MarkName) {
			return format.SectorSize
		}
		return 64
	}
	return f
}

func startFixture(t testing.TB) *fixture {
	f := newFixture(t, 0)
	f.create(f.primary.Start)
	return f
}

// startOnRealDisk has a ring in a memory file, and segments small enough to go through many.
func startOnRealDisk(t testing.TB, directIO bool) *fixture {
	layout := wal.Layout{SystemID: 7, SegmentSize: 256 << 10, PageSize: 8 << 10}
	f := &fixture{TB: t, primary: walgen.New(layout, 1, 1<<24)}
	options := testOptions(disk.Dir(t.TempDir()), 8*minSharedChunk)
	options.DirectIO = directIO
	f.adopt(Create(options, layout, 1, f.primary.Start, nil))
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func testOptions(fsys disk.FS, memory int64) Options {
	return Options{FS: fsys, Memory: memory}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) create(start lsn) {
	histories := map[uint32][]byte{f.primary.Timeline: f.history}
	f.adopt(Create(testOptions(f.disk, 512), tinyLayout, f.primary.Timeline, start, histories))
}

func (f *fixture) adopt(log *Log, err error) {
	f.Helper()
	f.must(err)
	f.Log = log
	f.follow()
}

func (f *fixture) follow() {
	feed, err := f.Follow()
	f.must(err)
	f.feed = feed
	f.sent = feed.Start()
}

func (f *fixture) acknowledgeable() lsn {
	_, position := f.feed.Positions()
	return position
}

func (f *fixture) losePower() {
	f.Helper()
	f.disk.Before = nil
	f.disk.PowerLoss()
	f.adopt(Open(f.options))
}

// write adds commits until the primary's WAL has grown by at least size, and returns its end.
func (f *fixture) write(size lsn, fill byte) lsn {
	for goal := f.primary.End() + size; f.primary.End() < goal; {
		f.primary.Append(walgen.Commit, int(f.primary.Layout.PageSize/5), fill)
	}
	return f.primary.End()
}

func (f *fixture) trySend() error {
	from := f.sent
	f.sent = f.primary.End()
	return f.feed.Flushed(from, f.primary.Range(from, f.sent))
}

// send delivers all that the primary has written, as flushed.
func (f *fixture) send() {
	f.Helper()
	f.must(f.trySend())
}

// store writes, sends, flushes and marks, and returns the end.
func (f *fixture) store(size lsn) lsn {
	f.Helper()
	f.write(size, 1)
	f.send()
	f.must(f.flushAndMark())
	return f.sent
}

// hint holds all that the primary has written beyond the confirmed position.
func (f *fixture) hint() {
	f.Helper()
	from := f.State().Confirmed
	f.must(f.TakeHints().Add(from, f.primary.Range(from, f.primary.End())))
}

// promote starts the primary's next timeline.
func (f *fixture) promote(at lsn) {
	f.history = fmt.Appendf(f.history, "%d\t%s\tno recovery target specified\n", f.primary.Timeline, at)
	f.primary = f.primary.Promote(f.primary.Timeline+1, at)
}

func (f *fixture) tryFork() error {
	return f.Fork(f.primary.Timeline, map[uint32][]byte{f.primary.Timeline: f.history})
}

func (f *fixture) fork(at lsn) {
	f.Helper()
	f.promote(at)
	f.must(f.tryFork())
	f.follow()
}

// dropOldWAL runs retention to the end, unless that would have to wait for the caller.
func (f *fixture) dropOldWAL() {
	if !f.maintainMu.TryLock() {
		return
	}
	f.maintainMu.Unlock()
	f.must(f.advanceMark())
	f.must(f.maintain())
	f.Forget(f.State().Confirmed)
	f.must(f.advanceMark())
	f.must(f.maintain())
}

// during runs work inside the next call of some kind on a file whose name begins with prefix.
func (f *fixture) during(op simdisk.Op, prefix string, work func()) {
	f.disk.Before = func(got simdisk.Op, name string) error {
		if got == op && strings.HasPrefix(name, prefix) {
			f.disk.Before = nil
			work()
		}
		return nil
	}
}

// fill makes the disk refuse new files and directories.
func (f *fixture) fill() {
	f.disk.Before = func(op simdisk.Op, _ string) error {
		if op == simdisk.Create {
			return syscall.ENOSPC
		}
		return nil
	}
}

// expectPrimarysWAL compares all that the log holds, and expects no damage.
func (f *fixture) expectPrimarysWAL() {
	f.Helper()
	state := f.State()
	reader := blockReader{log: f.Log}
	defer reader.close()
	held := make([]byte, state.Received-state.Oldest)
	f.must(reader.read(held, state.Oldest))
	if !f.primary.Matches(held, state.Oldest) || len(f.Damage()) > 0 {
		f.Fatalf("the WAL from %s to %s is not the primary's; damage: %q", state.Oldest, state.Received, f.Damage())
	}
}
