package test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"hash"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// primaryWAL returns a range of WAL from the files of a primary that must keepWAL.
func primaryWAL(bed *testbed.Bed, primary *testbed.Postgres, segment, from, to pglogrepl.LSN) (wal []byte) {
	bed.Helper()
	for at := segmentStart(from, segment); at < to; at += segment {
		wal = append(wal, readFile(bed, primary.WALDir(), primary.SegmentName(at+segment/2))...)
	}
	return wal[from%segment:][:to-from]
}

// cheapVerifier spares a test of many logins the cost of hashing each password 4,096 times.
func cheapVerifier(bed *testbed.Bed) string {
	client, err := scram.SHA256.NewClient(testbed.User, testbed.Password, "")
	bed.Must(err)
	stored, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: "sixteen bytes...", Iters: 1})
	bed.Must(err)
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$1:%s$%s:%s",
		encode([]byte(stored.Salt)), encode(stored.StoredKey), encode(stored.ServerKey))
}

func TestAThousandClientsAtTheTail(t *testing.T) {
	bed := parallelBed(t)
	const clients, ring, allowance = 1000, 16 * mb, 128 * mb
	primary := bed.Primary("primary", keepWAL)
	proxy := bed.Proxy("proxy", primary, testbed.WithoutRace(), testbed.Set("buffer.memory", "16MB"),
		testbed.Set("clients.timeout", "1h"), testbed.Set("log.level", "warn"),
		testbed.Set("users", testbed.Users(testbed.Settings{"password": cheapVerifier(bed)})))
	primary.WriteWAL(ring / mb) // so that all of the ring is resident
	start := proxy.CatchUp(primary).Confirmed.LSN
	streams := make([]*testbed.Stream, clients)
	for i := range streams {
		streams[i] = bed.Connect(proxy).Stream(start)
		streams[i].Sink = crc32.NewIEEE()
	}

	primary.Pgbench("--no-vacuum", "--transactions=50", "--file", bed.WriteFile("insert.sql", testbed.Insert))
	end := primary.SQL("select pg_logical_emit_message(true, 'test', repeat(md5(''), 4000))") // large enough to be lent
	goal := max(primary.LSN("select '"+end+"'::pg_lsn"), primary.Barrier())
	sums := map[pglogrepl.LSN]uint32{}
	for i, stream := range streams {
		stream.ReadTo(goal)
		if _, known := sums[stream.Next]; !known {
			sums[stream.Next] = crc32.ChecksumIEEE(primaryWAL(bed, primary, defaultSegment, start, stream.Next))
		}
		if stream.Sink.(hash.Hash32).Sum32() != sums[stream.Next] {
			t.Fatalf("client %d got other bytes than the primary wrote", i)
		}
	}

	status := proxy.Status()
	fromDisk := slices.ContainsFunc(status.Clients, func(c testbed.ClientStatus) bool {
		return c.DiskBytes != 0 || c.MemoryBytes == 0
	})
	if len(status.Clients) != clients || fromDisk {
		t.Errorf("%d clients are listed, and some read from disk: %v", len(status.Clients), fromDisk)
	}
	peak := proxy.PeakMemory()
	t.Logf("%d MB were resident", peak/mb)
	if peak > ring+allowance {
		t.Errorf("that is too much for a ring of %d MB", ring/mb)
	}
}

// Bulk WAL goes to sockets by reference. A stalled client's socket still refers
// to those pages while the ring laps them and their segments are recycled.
func TestLentBytesOutliveTheRingAndTheFiles(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.SetAll(testbed.Settings{
		"buffer.memory":    "2MB",
		"buffer.keep_size": "0",
		"buffer.max_size":  "32MB",
		"clients.timeout":  "1h",
	}))
	start := proxy.CatchUp(primary).Confirmed.LSN
	var soon, late bytes.Buffer
	resumesSoon := bed.Connect(proxy).Stream(start)
	resumesLate := bed.Connect(proxy).Stream(start)
	resumesSoon.Sink, resumesLate.Sink = &soon, &late

	for range 16 { // in steps, so that the clients stall at the tail
		primary.WriteWAL(1)
		proxy.CatchUp(primary)
	}
	resumesSoon.ReadTo(primary.Barrier())
	if !bytes.Equal(soon.Bytes(), primaryWAL(bed, primary, mb, start, resumesSoon.Next)) {
		t.Error("a client that the ring lapped got wrong bytes")
	}

	primary.WriteWAL(48)
	proxy.WaitFor("the stalled client's WAL to be pruned", func(s testbed.Status) bool {
		return s.Oldest.LSN > resumesSoon.Next
	})
	resumesLate.ReadTo(start + 256<<10) // no more than its socket surely holds
	if !bytes.Equal(late.Bytes(), primaryWAL(bed, primary, mb, start, resumesLate.Next)) {
		t.Error("a client whose segments were recycled got wrong bytes")
	}
}
