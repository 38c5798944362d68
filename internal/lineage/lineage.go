// Package lineage judges which upstream a proxy may follow. `run` acts on its
// verdicts, and `check` reports them.
package lineage

import (
	"context"
	"errors"
	"fmt"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// Refusals that a caller may want to explain further. Each follows a host's name.
var (
	ErrTap          = errors.New("is a walproxy tap")
	ErrOtherCluster = errors.New("is another cluster")
)

// Lineage is what an upstream must continue. What is zero is unknown, and
// refuses nobody: all of it, for a proxy that has no log yet.
type Lineage struct {
	SystemID       uint64
	History        wal.History
	NewestTimeline uint32
	Confirmed      wal.LSN
}

// Candidate is what a host said of itself.
type Candidate struct {
	pgclient.Identity
	Host       connstring.Host
	InRecovery bool
}

// Examine asks a host who it is.
func Examine(ctx context.Context, conn *pgclient.Conn) (Candidate, error) {
	if conn.Role() == "tap" {
		return Candidate{}, fmt.Errorf("%s %w", conn.Host, ErrTap)
	}
	id, err := conn.Identify(ctx)
	if err != nil {
		return Candidate{}, fmt.Errorf("%s: %w", conn.Host, err)
	}
	id.History, err = conn.ReadHistory(ctx, id.History.Timeline)
	if err != nil {
		return Candidate{}, fmt.Errorf("%s: %w", conn.Host, err)
	}
	return Candidate{Identity: id, Host: conn.Host, InRecovery: conn.InRecovery()}, nil
}

// Judge returns why the log cannot follow a candidate, or nil. Among several
// hosts a standby is refused: it may be one that this proxy feeds.
func (l Lineage) Judge(c Candidate, severalHosts bool) error {
	timeline := c.History.Timeline
	switch {
	case l.SystemID != 0 && c.SystemID != l.SystemID:
		return fmt.Errorf("%s %w: its system identifier is %d, and this data_dir holds WAL of %d",
			c.Host, ErrOtherCluster, c.SystemID, l.SystemID)
	case severalHosts && c.InRecovery:
		return fmt.Errorf("%s is in recovery", c.Host)
	case l.History.Timeline == 0:
		return nil
	case timeline < l.NewestTimeline:
		return fmt.Errorf("%s is on timeline %d and was deposed by timeline %d", c.Host, timeline, l.NewestTimeline)
	case !c.History.Continues(l.History):
		return fmt.Errorf("%s is on a timeline %d whose history lacks this proxy's timeline %d",
			c.Host, timeline, l.History.Timeline)
	case timeline == l.History.Timeline && c.Flushed < l.Confirmed:
		return fmt.Errorf("%s is behind this proxy: it has WAL up to %s, and %s is confirmed here",
			c.Host, c.Flushed, l.Confirmed)
	}
	return nil
}

// Best returns the index of the candidate with the newest timeline, and among those of the first.
func Best(candidates []Candidate) int {
	best := 0
	for i, c := range candidates {
		if c.History.Timeline > candidates[best].History.Timeline {
			best = i
		}
	}
	return best
}
