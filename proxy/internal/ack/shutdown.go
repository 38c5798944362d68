package ack

// A primary that shuts down cleanly waits until each standby has reported its last
// record, the shutdown checkpoint. The proxy stands for its clients, so it
// keeps that one report back until they have made theirs.

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// shutdownPoll is how often the clients are looked at meanwhile, and the primary is answered.
	shutdownPoll = 10 * time.Millisecond
	// mostNamed bounds the clients that the log names.
	mostNamed = 10
)

// shutdownWait is the wait for the clients to have one shutdown checkpoint.
type shutdownWait struct {
	end wal.LSN
	// timedOut is set before over.
	over, timedOut atomic.Bool
}

func (w *shutdownWait) holds() bool { return w != nil && !w.over.Load() }

// holdShutdown changes the next report so that a primary stops neither too soon nor too late.
// own is what the proxy could report for itself. It needs mu and a link.
func (a *Acker) holdShutdown(next, own positions) positions {
	end := a.link.Shutdown()
	// Recovery from a crash ends in such a checkpoint too. WAL after it shows that, and no commit waits.
	if end == 0 || own.write > end {
		a.link.shutdown = nil
		return next
	}
	if a.link.shutdown == nil || a.link.shutdown.end != end {
		a.link.shutdown = &shutdownWait{end: end}
		go a.awaitClients(a.link.shutdown)
	}
	switch wait := a.link.shutdown; {
	case wait.holds():
		return next.atMost(end - 1)
	case wait.timedOut.Load() && own.flush == end && next.flush < end:
		// The quorum lags. With no flush position this counts for no commit, and lets the shutdown end.
		return positions{write: end}
	}
	return next
}

// awaitClients ends a wait. It returns sooner if the connection has ended, or has brought more WAL.
func (a *Acker) awaitClients(wait *shutdownWait) {
	began := time.Now()
	for a.currentWait() == wait {
		lacking := a.standbys.AskLacking(wait.end)
		if len(lacking) == 0 || time.Since(began) >= a.settings.Get().Clients.ShutdownTimeout {
			a.logLeftBehind(wait.end, lacking)
			wait.timedOut.Store(len(lacking) > 0)
			wait.over.Store(true)
			a.Report(false)
			return
		}
		time.Sleep(shutdownPoll)
		a.Report(false)
	}
}

// currentWait may be nil.
func (a *Acker) currentWait() *shutdownWait {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.link == nil {
		return nil
	}
	return a.link.shutdown
}

func (a *Acker) logLeftBehind(end wal.LSN, names []string) {
	if len(names) == 0 {
		return
	}
	a.logger.Warn("clients.shutdown_timeout is over: acknowledging a shutdown checkpoint that some clients lack",
		zap.Stringer("lsn", end), zap.Int("count", len(names)),
		zap.Strings("clients", names[:min(len(names), mostNamed)]))
}
