package proxy

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// lineage is what an upstream must continue. It is zero for a proxy that has no log yet.
type lineage struct {
	systemID       uint64
	history        wal.History
	newestTimeline uint32
	confirmed      lsn
}

// candidate is what a host said of itself.
type candidate struct {
	pgclient.Identity
	host       connstring.Host
	inRecovery bool
}

// judge returns why the log cannot follow a candidate, or nil. Among several
// hosts a standby is refused: it may be one that this proxy feeds.
func (l lineage) judge(c candidate, severalHosts bool) error {
	timeline := c.History.Timeline
	switch {
	case l.systemID != 0 && c.SystemID != l.systemID:
		return fmt.Errorf("%s is another cluster: its system identifier is %d, and this data_dir holds WAL of %d", c.host, c.SystemID, l.systemID)
	case severalHosts && c.inRecovery:
		return fmt.Errorf("%s is in recovery", c.host)
	case l.systemID == 0:
		return nil
	case timeline < l.newestTimeline:
		return fmt.Errorf("%s is on timeline %d and was deposed by timeline %d", c.host, timeline, l.newestTimeline)
	case !c.History.Continues(l.history):
		return fmt.Errorf("%s is on a timeline %d whose history lacks this proxy's timeline %d", c.host, timeline, l.history.Timeline)
	case timeline == l.history.Timeline && c.Flushed < l.confirmed:
		return fmt.Errorf("%s is behind this proxy: it has WAL up to %s, and %s is confirmed here", c.host, c.Flushed, l.confirmed)
	}
	return nil
}

// best returns the candidate with the newest timeline, and among those the first.
func best(candidates []candidate) candidate {
	chosen := candidates[0]
	for _, c := range candidates[1:] {
		if c.History.Timeline > chosen.History.Timeline {
			chosen = c
		}
	}
	return chosen
}

// startingPoint is where a new log begins: where the upstream's slot says, else
// where the config says, else at the upstream's end.
func startingPoint(id pgclient.Identity, slot, configured lsn) (timeline uint32, at lsn, err error) {
	switch {
	case slot != 0:
		at = min(slot, id.Flushed)
	case configured > id.Flushed:
		return 0, 0, fmt.Errorf("upstream.start_lsn %s is ahead of the upstream's WAL, which ends at %s", configured, id.Flushed)
	case configured != 0:
		at = configured
	default:
		at = id.Flushed
	}
	return id.History.TimelineAt(at), at, nil
}
