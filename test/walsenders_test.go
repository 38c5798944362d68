package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestClientsLeaveTheLastWalsenderToTheProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("max_wal_senders", 2))
	proxy := bed.Proxy("proxy", primary, withGuest(primary, "replication"))
	at := proxy.CatchUp(primary).Confirmed.LSN
	proxy.Stop()
	primary.WaitFor("select count(*) = 0 from pg_stat_replication")

	// This one keeps the proxy from its slot, and so keeps it reconnecting to the other walsender.
	rival := bed.Connect(primary)
	rival.StreamWith(at, fmt.Sprint("START_REPLICATION SLOT proxy ", at))
	proxy.Start()

	backup := func() error {
		client := bed.Connect(proxy)
		defer client.Close()
		return client.Ask("BASE_BACKUP NONSENSE").Error
	}
	logical := func() error {
		client, err := bed.TryConnect(proxy, asGuest, "replication=database")
		if err == nil {
			client.Close()
		}
		return err
	}
	const refusal = "own stream lacks a walsender"
	for _, take := range []func() error{backup, logical} {
		bed.Eventually("a client to give its walsender back", func() error {
			waitForUpstreamError(bed, proxy, "is active")
			if err := take(); !strings.Contains(fmt.Sprint(err), refusal) {
				return fmt.Errorf("it was told: %w", err)
			}
			return nil
		})
	}

	// While the proxy lacks one, no client tries for one. SQL needs none.
	var other *testbed.Client
	bed.Eventually("the other walsender", func() (err error) {
		other, err = bed.TryConnect(primary)
		return err
	})
	waitForUpstreamError(bed, proxy, "max_wal_senders")
	requireError(bed, backup(), "08006", refusal)
	requireError(bed, logical(), "08006", refusal)
	bed.Connect(proxy, asGuest, forSQL).Row("select 1")

	rival.Close()
	other.Close()
	proxy.WaitFor("streaming", isStreaming)
	bed.Eventually("a client to have the spare one", logical)
}
