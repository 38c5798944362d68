package buffer

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
)

const tinySegment = 1024

// burst writes segments while Run does nothing, and nobody flushes. It calls check after each message.
func (f *fixture) burst(segments int, limit int64, retain, check func()) {
	for goal := f.sent + lsn(segments*tinySegment); f.sent < goal; {
		if end := f.write(1, 1); end >= tinyLayout.NextSegment(f.sent) {
			f.must(f.MakeRoom(end, limit, retain))
		}
		f.send()
		check()
	}
}

func (f *fixture) segmentFiles() int {
	files, err := format.ListSegments(f.disk, tinyLayout)
	f.must(err)
	return len(files)
}

func TestAWriterThatOutrunsRunKeepsWithinTheLimit(t *testing.T) {
	for _, limit := range []int{0, 3, 50, 100} {
		f := startFixture(t)
		most := 0
		count := func() { most = max(most, f.segmentFiles()) }
		f.burst(250, int64(limit*tinySegment), func() { f.Forget(f.sent) }, count)
		if most > max(limit, 2)+1 {
			t.Errorf("a limit of %d segments let the log have %d", limit, most)
		}
		f.must(f.flushAndMark())
		f.losePower()
		f.expectPrimarysWAL()
	}
}

func TestWALThatMustStayDoesNotStopTheWriter(t *testing.T) {
	for _, limit := range []int64{0, 1 << 30} {
		f := startFixture(t)
		f.burst(2*maxUnsealed, limit, func() {}, func() {
			if unsealed := f.sent - f.State().Sealed; unsealed > maxUnsealed*tinySegment {
				t.Fatalf("%d bytes are not sealed", unsealed)
			}
		})
		if oldest := f.State().Oldest; oldest != f.primary.Start {
			t.Errorf("the log begins at %s", oldest)
		}
		f.expectPrimarysWAL()
	}
}

func TestMakingRoomTouchesNoFileWithinTheLimit(t *testing.T) {
	f := startFixture(t)
	f.store(5 * tinySegment)
	f.disk.Before = func(_ simdisk.Op, name string) error { return errors.New("touched " + name) }
	f.must(f.MakeRoom(f.sent+tinySegment, 8*tinySegment, func() { t.Error("retention was asked") }))
}

func TestMakingRoomCuresAFullDisk(t *testing.T) {
	f := startFixture(t)
	f.store(10 * tinySegment)
	f.must(f.maintain())
	f.store(3 * tinySegment)
	before := f.segmentFiles()
	f.fill()
	if err := f.MakeRoom(f.sent+tinySegment, 0, func() { f.Forget(f.sent) }); !disk.IsFull(err) {
		t.Errorf("sealing on a full disk gave %v", err)
	}
	if after := f.segmentFiles(); after > before-8 {
		t.Errorf("of %d files, %d are left", before, after)
	}
}

func TestABurstKeepsFewFilesOpenAndLosesNothing(t *testing.T) {
	f := startFixture(t)
	atRest := f.disk.OpenFiles()
	for range 20 {
		f.write(tinySegment, 1)
		f.send()
		if more := f.disk.OpenFiles() - atRest; more > (maxWritable-1)*(MaxFlushes+1) {
			t.Fatalf("%d more files are open than at rest", more)
		}
	}
	f.must(f.flushAndMark())
	end := f.sent
	f.losePower()
	if confirmed := f.State().Confirmed; confirmed != end {
		t.Errorf("the log is confirmed to %s, not %s", confirmed, end)
	}
	f.expectPrimarysWAL()
}

// A writer spends two flushes on each new file.
func TestSealingAndPruningTakeFewerFlushesThanWriting(t *testing.T) {
	const segments = 3 * roundSize
	f := startFixture(t)
	f.store(segments * tinySegment)
	flushes := 0
	f.disk.Before = func(op simdisk.Op, _ string) error {
		if op == simdisk.Sync || op == simdisk.SyncDir {
			flushes++
		}
		return nil
	}
	f.dropOldWAL()
	if files := f.segmentFiles(); flushes > segments*5/4 || files > 4 {
		t.Errorf("%d flushes have left %d of %d files", flushes, files, segments)
	}
}

func TestSealingGoesAsFarAsThereIsRoomForSums(t *testing.T) {
	f := startFixture(t)
	f.store(6 * tinySegment)
	room := 2
	f.disk.Before = func(op simdisk.Op, name string) error {
		if op == simdisk.Create && strings.HasPrefix(name, format.SumsDir) {
			room--
			if room < 0 {
				return syscall.ENOSPC
			}
		}
		return nil
	}
	if err := f.maintain(); !disk.IsFull(err) || f.State().Sealed != f.primary.Start+2*tinySegment {
		t.Errorf("sealed up to %s: %v", f.State().Sealed, err)
	}
	f.must(f.advanceMark())
	f.losePower()
	f.expectPrimarysWAL()
}

func TestAStalledReaderKeepsNoPrunedFileOpen(t *testing.T) {
	f := startFixture(t)
	f.store(10 * tinySegment)
	f.must(f.maintain())
	before := f.disk.OpenFiles()
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.primary.Start})
	defer r.Close()
	data := make([]byte, 256)
	f.must(r.Read(data, f.primary.Start))
	if f.disk.OpenFiles() != before+1 {
		t.Fatal("the reader has opened no file")
	}
	f.dropOldWAL()
	if f.disk.OpenFiles() > before {
		t.Error("its file is still open")
	}
	if err := r.Read(data, f.primary.Start+256); !errors.Is(err, ErrRemoved) {
		t.Errorf("its next read gave %v", err)
	}
}
