package buffer_test

import (
	"errors"
	"os"
	"testing"

	"github.com/walproxy/walproxy/buffer"
)

func TestReadLayoutTellsNoLogFromADamagedOne(t *testing.T) {
	t.Parallel()
	dir := buffer.Dir(t.TempDir())
	if _, err := buffer.ReadLayout(dir + "/missing"); !errors.Is(err, buffer.ErrEmpty) {
		t.Errorf("a missing directory gives %v", err)
	}

	want := buffer.Layout{SystemID: 7, SegmentSize: 1 << 20, PageSize: 8 << 10}
	log, err := buffer.Create(buffer.Options{FS: dir}, want, 1, 1<<20, nil)
	must(t, err)
	defer log.Close()
	if got, err := buffer.ReadLayout(dir); got != want || err != nil {
		t.Errorf("an open log gives %+v, %v", got, err)
	}

	must(t, os.WriteFile(dir.Path("catalog"), []byte("junk"), 0o600))
	var damage *buffer.DamageError
	if _, err := buffer.ReadLayout(dir); !errors.As(err, &damage) {
		t.Errorf("a damaged catalog gives %v", err)
	}
}

func TestRepairNeedsOnlyADirectory(t *testing.T) {
	t.Parallel()
	s := makeSoundLog(t)
	s.files["wal/00000003.history"] = []byte("junk")
	d := s.files.onDisk(t, 0)
	var damage *buffer.DamageError
	if _, err := buffer.Repair(buffer.Options{FS: d}, buffer.RepairOptions{}); !errors.As(err, &damage) {
		t.Fatalf("with no copy of the history, got %v", err)
	}

	s = makeSoundLog(t)
	s.files["mark"] = []byte("junk")
	d = s.files.onDisk(t, 0)
	state, err := buffer.Repair(buffer.Options{FS: d}, buffer.RepairOptions{})
	must(t, err)
	if kept := d.Stored("set-aside/repair-1/mark"); string(kept) != "junk" || state.Received != s.stream.End() {
		t.Errorf("kept %q, and the log is %+v", kept, state)
	}
}
