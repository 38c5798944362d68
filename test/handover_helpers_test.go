package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// handoverAdmin lets the replication user hand over.
var handoverAdmin = testbed.Set("users", testbed.Users(testbed.Settings{"admin": true}))

func followsAnyOf(hosts ...testbed.Endpoint) testbed.Option {
	return testbed.Set("upstream.conninfo", testbed.MultiHostConninfo(hosts))
}

func handoverArgv(standby *testbed.Postgres, proxies []testbed.Endpoint, flags ...string) []string {
	argv := []string{"handover", "--standby", standby.SuperuserConninfo()}
	for _, proxy := range proxies {
		argv = append(argv, "--proxy", testbed.Conninfo(proxy))
	}
	return append(argv, flags...)
}

func tryHandover(
	bed *testbed.Bed, standby *testbed.Postgres, proxies []testbed.Endpoint, flags ...string,
) (string, error) {
	bed.Helper()
	return bed.TryRun(bed.Walproxy(), handoverArgv(standby, proxies, flags...)...)
}

func mustHandOver(bed *testbed.Bed, standby *testbed.Postgres, proxies ...testbed.Endpoint) string {
	bed.Helper()
	return bed.Run(bed.Walproxy(), handoverArgv(standby, proxies)...)
}

func requireFenced(bed *testbed.Bed, want bool, proxies ...*testbed.Proxy) {
	bed.Helper()
	for _, proxy := range proxies {
		if s := proxy.Status().Upstream; (s.State == "fenced") != want {
			bed.Fatalf("want fenced to be %t, but %s is %+v", want, proxy.Name, s)
		}
	}
}

// standbySettings is all that a handover could leave changed, on disk and in force, besides its ballot.
func standbySettings(standby *testbed.Postgres) string {
	return standby.SQL(`select name, setting from pg_file_settings
		where sourcefile like '%auto.conf' and name <> 'walproxy.ballot'
		union all select name, setting from pg_settings
		where name in ('primary_conninfo', 'primary_slot_name', 'recovery_min_apply_delay', 'log_min_messages')
		order by 1, 2`)
}

// replayEverything goes beyond CatchUp, which may stop short of its own barrier's commit record.
func replayEverything(standby, primary *testbed.Postgres) {
	primary.Barrier()
	standby.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", primary.Flushed()))
}

// diskThatLosesPower returns a disk, and what cuts the power to the processes on it.
func diskThatLosesPower(bed *testbed.Bed) (*testbed.Disk, func(...*testbed.Process)) {
	bed.Helper()
	if os.Geteuid() == 0 {
		disk := bed.VolatileDisk("power", 256)
		return disk.Disk, func(...*testbed.Process) { disk.LosePower() }
	}
	bed.Logf("not root: kill -9 stands in for the loss of power, and keeps what was not flushed")
	return bed.Disk("power", 0), func(processes ...*testbed.Process) {
		for _, process := range processes {
			process.Kill()
		}
	}
}

// receipts commits numbered rows until its server goes, and notes each commit that returned.
type receipts struct {
	bed      *testbed.Bed
	stop     context.CancelFunc
	clients  sync.WaitGroup
	returned [4]atomic.Int64
}

func collectReceipts(bed *testbed.Bed, conninfo string) *receipts {
	bed.Helper()
	ctx, stop := context.WithCancel(context.Background())
	r := &receipts{bed: bed, stop: stop}
	bed.Cleanup(func() {
		stop()
		r.clients.Wait()
	})
	for client := range r.returned {
		conn, err := pgconn.Connect(ctx, conninfo)
		bed.Must(err)
		r.clients.Go(func() {
			defer conn.Close(ctx)
			for count := &r.returned[client]; ; count.Add(1) {
				insert := fmt.Sprintf("insert into t select 'receipt %d ' || %d from pg_sleep(0.002)",
					client, count.Load())
				if err := conn.Exec(ctx, insert).Close(); err != nil {
					return
				}
			}
		})
	}
	return r
}

func (r *receipts) total() (total int64) {
	for client := range r.returned {
		total += r.returned[client].Load()
	}
	return total
}

func (r *receipts) waitForMore(count int64) {
	r.bed.Helper()
	goal := r.total() + count
	r.bed.Until("more commits", func() bool { return r.total() >= goal })
}

// missingFrom stops the clients, and counts the returned commits that a server lacks.
func (r *receipts) missingFrom(conninfo string) string {
	r.bed.Helper()
	r.stop()
	r.clients.Wait()
	var wanted []string
	for client := range r.returned {
		wanted = append(wanted,
			fmt.Sprintf("select 'receipt %d ' || generate_series(0, %d)", client, r.returned[client].Load()-1))
	}
	return r.bed.Run("psql", "-XAtc",
		"select count(*) from ("+strings.Join(wanted, " union all ")+" except select v from t) missing", conninfo)
}
