package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestRepliesMatchPostgreSQL(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary)
	tail := proxy.CatchUp(primary).Confirmed.LSN
	p := connectPair(bed, proxy, primary)

	got, want := p.agreeOnShape("IDENTIFY_SYSTEM")
	if !slices.Equal(slices.Delete(got.Row, 2, 3), slices.Delete(want.Row, 2, 3)) { // all but the position
		t.Errorf("IDENTIFY_SYSTEM: got %q, want %q", got.Row, want.Row)
	}
	p.agreeOnShape("  IDENTIFY_SYSTEM ; ")
	p.agreeOn(
		"SHOW wal_segment_size", "SHOW data_directory_mode", "SHOW WAL_SEGMENT_SIZE;",
		"SHOW server_version", "SHOW no_such_setting",
		"TIMELINE_HISTORY 0",
		fmt.Sprintf("START_REPLICATION %s TIMELINE 2", tail),
		fmt.Sprintf("START_REPLICATION SLOT missing %s", tail),
		"START_REPLICATION 0/1000", "START_REPLICATION", "START_REPLICATION here", "IDENTIFY_SYSTEM now",
		"identify_system", "SELECT 1", "MAKE_COFFEE", "",
	)

	p.agree("a client that ends its stream", func(c *testbed.Client) testbed.Reply {
		return c.StreamWith(tail, fmt.Sprintf("START_REPLICATION PHYSICAL %s TIMELINE 1", tail)).End()
	})
	p.agreeOnShape("IDENTIFY_SYSTEM")

	// Here only the error is owed: PostgreSQL describes a row before it finds
	// the file missing, and goes on after an extended query.
	for _, c := range []*testbed.Client{p.direct, p.proxied} {
		requireError(bed, c.Ask("TIMELINE_HISTORY 2").Error, "58P01", `00000002\.history`)
		c.Send(&pgproto3.Parse{Query: "IDENTIFY_SYSTEM"}, &pgproto3.Sync{})
		requireError(bed, c.ReadReply().Error, "08P01", "extended")
	}
}

func TestClientAheadOfTheProxyWaits(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	link := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", link)
	proxy.CatchUp(primary)

	link.Stall()
	stream := bed.Connect(proxy).Stream(primary.WriteWAL(1))
	stream.Ping()
	link.Restore()
	stream.ReadTo(primary.Barrier())
}
