package session

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
)

// A standby stays with the first proxy that lets it in, even one that lacks its
// WAL. So if another proxy of the group has that WAL, this one looks read-only
// to the standby for a while, and target_session_attrs=read-write passes it over.

const (
	// detourTime is long enough for a standby to be refused by several proxies in turn.
	detourTime = time.Minute
	maxDetours = 4096
)

type detour struct {
	needed wal.LSN
	since  time.Time
}

func (d detour) isOver() bool { return time.Since(d.since) >= detourTime }

// detours are the clients that lately asked for WAL which is gone.
type detours struct {
	mu      sync.Mutex
	byAsker map[asker]detour
}

// note looks at how a stream from a position ended.
func (d *detours) note(who asker, start wal.LSN, ending error) {
	var refusal *pgserver.Error
	if !errors.As(ending, &refusal) || refusal.Code != pgerrcode.UndefinedFile {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byAsker == nil {
		d.byAsker = map[asker]detour{}
	}
	maps.DeleteFunc(d.byAsker, func(_ asker, old detour) bool { return old.isOver() })
	if len(d.byAsker) < maxDetours {
		d.byAsker[who] = detour{needed: start, since: time.Now()}
	}
}

func (d *detours) of(who asker) detour {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byAsker[who]
}

func (s *session) isBetterOffElsewhere() bool {
	last := s.detours.of(s.asker())
	return !last.isOver() && s.Slots.PeerHas(last.needed)
}
