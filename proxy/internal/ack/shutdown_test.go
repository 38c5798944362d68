package ack

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

const checkpointEnd wal.LSN = 200

// stoppingPrimary has sent a shutdown checkpoint.
type stoppingPrimary struct {
	mu           sync.Mutex
	write, flush wal.LSN // what the log lets be reported
	heard        heard
}

func (p *stoppingPrimary) upstream() Upstream {
	return Upstream{
		Send: func(frame []byte) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.heard.reports++
			return p.heard.Decode(frame[5:])
		},
		Positions: func() (wal.LSN, wal.LSN, wal.LSN) {
			p.mu.Lock()
			defer p.mu.Unlock()
			return checkpointEnd, p.write, p.flush
		},
		Shutdown:   func() wal.LSN { return checkpointEnd },
		IsLearning: func() bool { return true },
	}
}

// heard is the last report, and how many there were.
type heard struct {
	protocol.Status
	reports int
}

func (p *stoppingPrimary) after(pause time.Duration) heard {
	time.Sleep(pause)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heard
}

// letsStop decides as a walsender does.
func (h heard) letsStop() bool {
	return h.Flush == checkpointEnd || (h.Flush == 0 && h.Write == checkpointEnd)
}

func beginShutdown(t *testing.T, safe wal.LSN, lines ...string) (*Acker, *fakeClients, *stoppingPrimary) {
	f, clients, primary := fixture.New(t, lines...), new(fakeClients), &stoppingPrimary{write: safe, flush: safe}
	acker := New(f.Settings, f.Store, clients, f.Logger)
	acker.Attach(primary.upstream())
	t.Cleanup(func() {
		acker.Detach()
		time.Sleep(shutdownPoll)
	})
	acker.sendNews()
	return acker, clients, primary
}

func TestAShutdownWaitsForTheClients(t *testing.T) {
	for name, c := range map[string]struct {
		safe wal.LSN
		line string
	}{
		"with no quorum set":  {safe: checkpointEnd},
		"with the quorum out": {safe: checkpointEnd, line: "synchronous_standby_names: absent"},
		"as a learner":        {safe: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			acker, clients, primary := beginShutdown(t, c.safe, c.line)
			for range 1000 {
				acker.Answer()
			}
			if h := primary.after(0); h.letsStop() || h.reports != 1 {
				t.Errorf("%s: at first the primary heard %+v", name, h)
			}
			if h := primary.after(time.Second); h.letsStop() || h.reports < 2 {
				t.Errorf("%s: after a second the primary heard %+v", name, h)
			}
			clients.stored.Store(uint64(checkpointEnd))
			if h := primary.after(shutdownPoll); !h.letsStop() {
				t.Errorf("%s: the clients have everything, and the primary heard %+v", name, h)
			}
		})
	}
}

func TestAShutdownWaitsNoLongerThanItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, primary := beginShutdown(t, checkpointEnd)
		if primary.after(30*time.Second-shutdownPoll).letsStop() || !primary.after(shutdownPoll).letsStop() {
			t.Error("the wait did not last 30 s")
		}
		_, _, primary = beginShutdown(t, checkpointEnd, "clients: {shutdown_timeout: 0s}")
		if !primary.after(0).letsStop() {
			t.Error("it waited although that is turned off")
		}
	})
}

func TestAQuorumThatLagsHoldsAShutdownNoLongerAndReleasesNoCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		acker, clients, primary := beginShutdown(t, checkpointEnd, "synchronous_standby_names: a")
		acker.mu.Lock()
		clients.standbys = []quorum.Standby{{Name: "a", Write: checkpointEnd - 100, Flush: checkpointEnd - 100}}
		acker.mu.Unlock()
		if h := primary.after(30 * time.Second); !h.letsStop() || h.Flush != 0 {
			t.Errorf("after the timeout the primary heard %+v", h)
		}
	})
}

func TestNoCommitWaitsBehindTheCheckpointThatEndsARecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		acker, _, primary := beginShutdown(t, checkpointEnd)
		synctest.Wait()
		const commitAhead = checkpointEnd + 48
		primary.mu.Lock()
		primary.write, primary.flush = commitAhead, commitAhead
		primary.mu.Unlock()
		acker.sendNews()
		if got := acker.Acknowledged(); got != commitAhead {
			t.Errorf("acknowledged %s, want %s", got, commitAhead)
		}
	})
}
