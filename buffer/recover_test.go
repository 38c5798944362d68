package buffer

import (
	"bytes"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
)

const tearings = 60

func TestRecoveryKeepsNoTornPartOfAnAbandonedRecord(t *testing.T) {
	for seed := range uint64(tearings) {
		f := newFixture(t, seed)
		if seed%2 == 1 {
			f.primary.Dialect = walgen.Version19
		}
		f.create(f.primary.Start)
		f.store(50)
		f.primary.Append(walgen.Data, 700, 1)
		f.primary = f.primary.Crash(f.primary.Start + 512)
		f.send()
		f.losePower()
		f.expectPrimarysWAL()
	}
}

func TestRecoveryKeepsNoTornPartOfTheRecordThatOpensALog(t *testing.T) {
	for seed := range uint64(tearings) {
		f := newFixture(t, seed)
		f.primary.Append(walgen.Data, 1100, 1)
		f.create(f.write(1, 1))
		f.send()
		f.losePower()
		f.expectPrimarysWAL()
	}
}

func TestAcknowledgedWALSurvivesEvenIfItDoesNotParse(t *testing.T) {
	f := startFixture(t)
	f.must(f.feed.Flushed(f.sent, bytes.Repeat([]byte{1}, 256)))
	f.must(f.flushAndMark())
	f.must(f.feed.Flushed(f.sent+256, bytes.Repeat([]byte{1}, 256)))
	f.must(f.flushLane(0))
	_, acknowledged := f.feed.Positions()
	f.losePower()
	if kept := f.State().Received; acknowledged < f.primary.Start+256 || kept < acknowledged {
		t.Fatalf("acknowledged %s and kept WAL up to %s", acknowledged, kept)
	}
}

func TestAMissingSegmentCanBePutBack(t *testing.T) {
	f := startFixture(t)
	f.store(3500)
	f.must(f.maintain())
	f.must(f.advanceMark())
	path := format.WALPath(tinyLayout.SegmentName(1, f.primary.Start))
	content, err := disk.ReadFile(f.disk, path)
	f.must(err)
	f.must(f.disk.Remove(path))
	f.must(f.disk.SyncDir(format.WALDir))
	f.losePower()
	if len(f.Damage()) != 1 {
		t.Fatalf("damage: %q", f.Damage())
	}
	f.must(disk.WriteFile(f.disk, path, content))
	f.losePower()
	f.expectPrimarysWAL()
}
