package report

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/status"
)

func TestStatusOfAProxyInTrouble(t *testing.T) {
	now := time.Unix(1e9, 0)
	got := Status(status.Proxy{
		Timeline: 2, Confirmed: 0x300, Durable: 0x200, Acknowledged: 0x100, Oldest: 0x10,
		Upstream: status.Upstream{
			State: status.Disconnected, Error: "a peer's\ttext\n\x1b[2J", Since: now.Add(-90 * time.Second),
		},
		Tap:    status.Tap{State: status.Streaming, LeadSeconds: 0.002, GainSeconds: 0.0011},
		Ahead:  status.Ahead{Active: true},
		Quorum: status.Quorum{Rule: "ANY 2 (a, b)", Need: 2, Candidates: []string{"a"}, Reason: "commits wait"},
		Disk:   status.Disk{WALBytes: 1536 << 20, MaxWALBytes: 64 << 30, FreeBytes: 1023},
		Health: &status.Health{Verdict: status.Degraded, Summary: "commits return", Problems: []status.Problem{
			{Level: status.Warning, Topic: "group", Text: "p2 is down", Fix: "start it"},
		}},
		Losses:  []status.Loss{{Timeline: 1, Commits: 3, Directory: "/aside"}, {Timeline: 1}},
		Archive: &status.Archive{Destination: "s3://b/p", Archived: 0x10, LagBytes: 16 << 20, Error: "denied"},
		Clients: []status.Client{
			{
				ID: 7, ApplicationName: "a", Address: "[::1]:9", State: "catchup", Synchronous: true, Sent: 0x20,
				FlushLag: &status.Lag{Bytes: 2048, Seconds: 0.0125},
			},
		},
		Slots: []status.Slot{
			{Name: "gone", Invalidated: true},
			{Name: "idle", Restart: 0x20, RetainedBytes: 736, Xmin: 9, InactiveSince: now.Add(-50 * time.Hour)},
		},
	}, now)
	const want = `PROBLEM  a promotion left 3 commits of timeline 1 behind; their WAL is in /aside
   fix:  save them as the runbook says, or accept the loss with ` + "`walproxy resume --force`" + `
PROBLEM  upstream: a peer's text  [2J
   fix:  make sure that the upstream is running, and that this host can reach it
PROBLEM  commits wait; missing: b
   fix:  start the standbys that the proxy's synchronous_standby_names lists, or relax it and reload
PROBLEM  slot gone was invalidated at buffer.max_size, on a full disk or by join --force
   fix:  drop it, and give its standby an archive or a new base backup
PROBLEM  archive: denied
   fix:  mend the archive before the WAL reaches buffer.max_size
WARNING  p2 is down
   fix:  start it

upstream  disconnected for 1min30s
tap       streaming; saves a commit 1.1ms; acknowledging ahead
quorum    ANY 2 (a, b): needs 2, has 1
health    degraded; commits return
log       timeline 2; confirmed 0/300, durable 0/200, acknowledged 0/100
disk      1.5GB of WAL from 0/10, of at most 64GB; 1023B free
archive   s3://b/p, up to 0/10; 16MB waits

ID  CLIENT  ADDRESS  STATE    SYNC    SLOT  SENT  FLUSH LAG    REPLAY LAG
7   a       [::1]:9  catchup  listed  -     0/20  2kB, 12.5ms  -

SLOT  STATE          RESTART  RETAINED  XMIN  CATALOG XMIN
gone  invalidated    -        0B        -     -
idle  idle for 2d2h  0/20     736B      9     -
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
