package prefetch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestExampleLoadsAndBadSettingsAreNamed(t *testing.T) {
	if _, err := New("../../packaging/prefetch.yaml.example"); err != nil {
		t.Error(err)
	}
	for settings, cause := range map[string]string{
		"conninfo: host=a,b":                    "one host",
		"conninfo: host=a\nconcurrency: 100000": "at most 512",
		"conninfo: host=a\ndistance: 8kB":       "distance",
		"":                                      "conninfo",
	} {
		path := filepath.Join(t.TempDir(), "prefetch.yaml")
		write(t, path, []byte("pgdata: /data\n"+settings))
		if _, err := New(path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", settings, err)
		}
	}
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func block(tablespace uint32, fork uint8, number uint32) wal.BlockRef {
	relation := wal.Relation{Tablespace: tablespace, Database: 5, Node: 16384}
	return wal.BlockRef{Relation: relation, Fork: fork, Block: number}
}

func TestPaths(t *testing.T) {
	c := dataDir{dir: "/data", version: 14, catalogVersion: 202107181, blocksPerFile: 131072}
	for want, ref := range map[string]wal.BlockRef{
		"/data/base/5/16384":                                 block(1663, 0, 131071),
		"/data/base/5/16384.1":                               block(1663, 0, 131072),
		"/data/base/5/16384_fsm.32767":                       block(1663, 1, 1<<32-2),
		"/data/global/16384_vm":                              block(1664, 2, 0),
		"/data/pg_tblspc/20000/PG_14_202107181/5/16384_init": block(20000, 3, 0),
	} {
		if got := c.path(ref); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNeighbours(t *testing.T) {
	blocks := []int64{10, 11, 14, 15, 20}
	for _, c := range []struct {
		widest, longest, spare int64
		want                   int
	}{{0, 99, 99, 2}, {2, 99, 99, 4}, {4, 99, 99, 5}, {4, 5, 99, 3}, {4, 99, 5, 4}, {4, 99, -1, 2}} {
		if got := neighbours(blocks, c.widest, c.longest, c.spare); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestEveryBlockIsAccountedFor(t *testing.T) {
	c := dataDir{dir: t.TempDir(), blockSize: 8192, blocksPerFile: 100}
	write(t, c.path(block(1663, 0, 0)), make([]byte, 2*8192)) // and so cached
	holes := c.path(block(1663, 0, 100))
	write(t, holes, nil)
	if err := os.Truncate(holes, 90*8192); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(c.dir, "global"), nil) // where a directory should be

	var got, want Counters
	f := fetcher{dataDir: c, counters: &got, concurrency: 1, spare: 100}
	err := f.fetch(t.Context(), []wal.BlockRef{
		block(1663, 0, 180), block(1663, 0, 1), block(1663, 0, 103),
		block(1663, 0, 100), block(1663, 0, 101), block(1663, 0, 100),
		block(1663, 0, 2), block(1663, 0, 190), block(1663, 0, 200), block(1663, 2, 0), block(1664, 0, 0),
	})
	f.waitUntilInFlight(0)
	want.Fetched = 4
	want.Reads = 2
	want.ReadBytes = 5 * 8192
	want.Skipped.Cached = 1
	want.Skipped.Recent = 1
	want.Skipped.Missing = 4
	want.Skipped.Failed = 1
	if got != want || !strings.Contains(fmt.Sprint(err), "global/16384") {
		t.Errorf("%v\n got %+v\nwant %+v", err, got, want)
	}
}

func TestWindowFollowsTheFilesAsTheyChange(t *testing.T) {
	c := dataDir{dir: t.TempDir(), blockSize: 8192, layout: wal.Layout{SystemID: 7, SegmentSize: 2048, PageSize: 256}}
	stream := walgen.New(c.layout, 1, 0x10000)
	grow := func(records int) wal.LSN {
		for i := range records {
			stream.Append(walgen.Data, 100+i, byte(stream.Timeline))
		}
		return stream.End()
	}
	// store writes over recycled files, which hold the first segment's pages.
	store := func(from, to wal.LSN) {
		for at := c.layout.SegmentStart(from); at <= to; at = c.layout.NextSegment(at) {
			content := slices.Clone(stream.Bytes[:2048])
			copy(content, stream.Range(at, min(to, c.layout.NextSegment(at))))
			write(t, filepath.Join(c.dir, "pg_wal", c.layout.SegmentName(stream.Timeline, at)), content)
		}
	}
	w := newWindow(c, Counters{}, zap.NewNop())
	expect := func(what string, replay, want wal.LSN) {
		t.Helper()
		for w.advance(t.Context(), replay, &config.Prefetch{Distance: 1 << 20, Concurrency: 1}) {
		}
		if got := w.log.end(); got != want {
			t.Fatalf("%s: read up to %s, want %s", what, got, want)
		}
	}

	whole := grow(30)
	torn := grow(1)
	store(stream.Start, torn-20)
	expect("a torn record", stream.Start, whole)
	store(stream.Start, torn)
	expect("the rest of it", stream.Start, torn)

	stream.Append(walgen.Switch, walgen.HeaderSize, 0)
	fork := grow(5)
	abandoned := grow(40)
	store(stream.Start, abandoned)
	expect("a switch", torn, abandoned)

	stream = stream.Promote(2, fork)
	end := grow(3)
	store(fork, end)
	expect("a fork behind what was read", torn, end)

	replay := grow(60)
	end = grow(3)
	store(replay-wal.LSN(c.layout.PageSize), end)
	expect("replay far ahead", replay, end)
	if w.counters.Overtaken != 1 {
		t.Errorf("overtaken %d times", w.counters.Overtaken)
	}
}
