package wal_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/wal"
)

// workload uses every built-in access method, several forks and a tablespace.
// Each checkpoint makes the next change to a page carry its image.
const workload = `
	create table mixed (n int primary key, v text, p point, tags int[]) tablespace other;
	create index on mixed using hash (v); create index on mixed using gist (p); create index on mixed using spgist (p);
	create index on mixed using gin (tags); create index on mixed using brin (n);
	insert into mixed select n, md5(n::text), point(n, n), array[n % 7] from generate_series(1, 400) n
	---
	checkpoint
	---
	begin; update mixed set v = repeat(v, 9) where n % 3 = 0; savepoint s; delete from mixed where n > 300; commit;
	create unlogged table scratch (n serial primary key);
	insert into t values ((select string_agg(md5(n::text), '') from generate_series(1, 500) n))
	---
	vacuum (freeze) mixed
	---
	begin; drop table mixed, scratch; prepare transaction 'p'
	---
	commit prepared 'p'`

// sample is a real server's WAL, and what pg_waldump makes of it.
type sample struct {
	layout  wal.Layout
	version int
	start   wal.LSN
	bytes   []byte
	dump    []string
}

func takeSample(bed *testbed.Bed) sample {
	server := bed.Primary("primary", testbed.Initdb("--wal-segsize=1"), testbed.Set("wal_keep_size", "1GB"),
		testbed.Set("max_prepared_transactions", 1), testbed.Set("wal_level", "logical"))
	server.SQL(fmt.Sprintf("create tablespace other location '%s'", bed.Mkdir("other")))
	s := sample{version: bed.Version(), start: server.SwitchWAL() &^ (1<<20 - 1)}
	for _, setting := range []testbed.Settings{
		{"wal_compression": "off"}, {"wal_compression": "on"}, {"wal_consistency_checking": "brin"},
	} {
		for name, value := range setting {
			server.Set(name, value)
		}
		for step := range strings.SplitSeq(workload, "---") {
			server.SQL(step)
		}
	}
	server.SQL("select pg_replication_origin_create('o'); select pg_replication_origin_session_setup('o'); " +
		testbed.Insert)

	// A crash that loses the end of a record makes the server write over it.
	server.SwitchWAL()
	lost := server.SegmentName(server.LSN("select pg_logical_emit_message(true, 'torn', repeat('x', 1500000))"))
	server.Kill()
	bed.Must(os.Remove(filepath.Join(server.WALDir(), lost)))
	server.Start()
	end := server.SwitchWAL()
	server.Stop()

	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(server.WALDir(), name))
		bed.Must(err)
		return content
	}
	var err error
	s.layout, err = wal.ReadLayout(read(lost))
	bed.Must(err)
	end = s.layout.SegmentStart(end)
	for at := s.start; at < end; at = s.layout.NextSegment(at) {
		s.bytes = append(s.bytes, read(s.layout.SegmentName(1, at))...)
	}
	dump := bed.Run("pg_waldump", "--path", server.WALDir(), "--start", s.start.String(), "--end", end.String())
	s.dump = strings.Split(dump, "\n")
	return s
}

var (
	dumpedRecord = regexp.MustCompile(`/ *(\d+), tx: +\d+, lsn: (\S+), prev \S+ desc: (\S*)`)
	dumpedBlock  = regexp.MustCompile(`blkref #\d+: rel (\S+)(?: fork (\w+))? blk (\d+)( FPW)?( for WAL verification)?`)
)

// expected puts pg_waldump's lines in the form of describe.
func (s sample) expected(t *testing.T) (records []string) {
	for _, line := range s.dump {
		fields := dumpedRecord.FindStringSubmatch(line)
		if fields == nil {
			t.Fatalf("cannot read pg_waldump's %q", line)
		}
		start, _ := wal.ParseLSN(fields[2])
		awaited := []string{"COMMIT", "PREPARE", "COMMIT_PREPARED", "ABORT_PREPARED"}
		text := fmt.Sprintf("%s size %s commit %t switch %t", start, fields[1],
			slices.Contains(awaited, fields[3]), fields[3] == "SWITCH")
		for _, block := range dumpedBlock.FindAllStringSubmatch(line, -1) {
			fork := slices.Index([]string{"", "fsm", "vm", "init"}, block[2])
			text += fmt.Sprintf(", %s fork %d block %s restored %t",
				block[1], fork, block[3], block[4] != "" && block[5] == "")
		}
		records = append(records, text)
	}
	return records
}

func (s sample) describe(t *testing.T, record *wal.Record) string {
	size := int(record.Head[0]) | int(record.Head[1])<<8 | int(record.Head[2])<<16
	text := fmt.Sprintf("%s size %d commit %t switch %t", record.Start, size, record.IsAwaited(), record.IsSwitch())
	blocks, err := record.AppendBlocks(nil, s.version)
	if err != nil {
		t.Fatalf("record at %s: %v", record.Start, err)
	}
	for _, b := range blocks {
		text += fmt.Sprintf(", %d/%d/%d fork %d block %d restored %t",
			b.Tablespace, b.Database, b.Node, b.Fork, b.Block, b.Restored)
	}
	return text
}

func (s sample) read(p []byte, at wal.LSN) error {
	if at < s.start {
		return errors.New("before the sample")
	}
	copy(p, s.bytes[at-s.start:])
	return nil
}

func TestAgainstAServer(t *testing.T) {
	t.Parallel()
	s := takeSample(testbed.New(t))
	want := s.expected(t)
	for _, needed := range []string{
		"OVERWRITE_CONTRECORD", "COMMIT_PREPARED", "fork vm", "fork init",
		"FPW for WAL verification", "blkref #3", "INSERT+INIT",
	} {
		if !strings.Contains(strings.Join(s.dump, "\n"), needed) {
			t.Errorf("the workload made no %s", needed)
		}
	}
	if got := wal.MajorVersion(s.bytes); got != s.version {
		t.Errorf("the pages are taken for version %d's", got)
	}

	var records []wal.Record
	initialised := map[wal.LSN]bool{}
	err := wal.NewScanner(s.layout, 1, s.start).Feed(s.bytes, func(r *wal.Record) bool {
		blocks, _ := r.AppendBlocks(nil, s.version)
		initialised[r.Start] = len(blocks) > 0 && blocks[0].Initialised
		records = append(records, wal.Record{Start: r.Start, End: r.End})
		return true
	})
	if err != nil || len(records) != len(want) {
		t.Fatalf("found %d records and %v; pg_waldump found %d", len(records), err, len(want))
	}
	for i, line := range s.dump {
		if strings.HasPrefix(line, "rmgr: Heap ") && strings.Contains(line, "+INIT") != initialised[records[i].Start] {
			t.Fatalf("initialised is %t for %s", initialised[records[i].Start], line)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))

	t.Run("records and blocks are pg_waldump's, in any chunking", func(t *testing.T) {
		for _, most := range []int{40, 9000, 2 << 20} {
			scanner := wal.NewScanner(s.layout, 1, s.start)
			seen := 0
			for rest := s.bytes; len(rest) > 0; rest = s.bytes[scanner.Pos()-s.start:] {
				err := scanner.Feed(rest[:min(len(rest), 1+random.IntN(most))], func(r *wal.Record) bool {
					if got := s.describe(t, r); got != want[seen] {
						t.Fatalf("\n    decoded %s\npg_waldump %s", got, want[seen])
					}
					seen++
					return random.IntN(9) > 0
				})
				if err != nil {
					t.Fatalf("at %s in pieces of up to %d: %v", scanner.Pos(), most, err)
				}
			}
			if seen != len(want) {
				t.Fatalf("%d of %d records in pieces of up to %d", seen, len(want), most)
			}
		}
	})

	t.Run("a flipped bit stops the scan at its record, and Rewind goes on", func(t *testing.T) {
		for range 2000 {
			i := 1 + random.IntN(len(records)-1)
			record := records[i]
			at := record.Start + wal.LSN(random.Int64N(int64(record.End-record.Start)))
			bit := byte(1) << random.IntN(8)
			if inPage := at - s.layout.PageStart(at); inPage == 0 || inPage == 2 && bit == 4 {
				continue // the first magic seen and the backup flag can have any value
			}
			anchor, err := s.layout.FindAnchor(record.Start, 1<<20, s.read)
			if err != nil {
				t.Fatalf("no anchor for %s: %v", record.Start, err)
			}
			good := s.bytes[anchor-s.start : record.End-s.start]
			bad := bytes.Clone(good)
			bad[at-anchor] ^= bit
			scanner := wal.NewScanner(s.layout, 1, anchor)
			_ = scanner.Feed(bad, nil)
			if scanner.End() > record.Start {
				t.Fatalf("bit %#x at %s went unnoticed", bit, at)
			}
			scanner.Rewind()
			err = scanner.Feed(good[scanner.Pos()-anchor:], nil)
			if err != nil || scanner.End() < record.End || scanner.Anchor() != record.Start {
				t.Fatalf("after a flip at %s and Rewind: %v, end %s, anchor %s",
					at, err, scanner.End(), scanner.Anchor())
			}
		}
	})

	t.Run("other places, clusters and timelines are refused", func(t *testing.T) {
		other := s.layout
		other.SystemID++
		for want, scanner := range map[error]*wal.Scanner{
			wal.ErrEnd:          wal.NewScanner(s.layout, 1, s.layout.NextSegment(s.start)),
			wal.ErrOtherCluster: wal.NewScanner(other, 1, s.start),
			wal.ErrPageHeader:   wal.NewScanner(s.layout, 0, s.start),
		} {
			if err := scanner.Feed(s.bytes, nil); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}
