package lineage

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// Candidate is what a host said of itself.
type Candidate struct {
	pgclient.Identity
	Host       connstring.Host
	InRecovery bool
	Ballot     ballot.Ballot
	// Relays is set for a host that passes on a primary's WAL and cannot tell
	// that primary's ballot: a standby, or a walproxy that knows none.
	Relays bool
	// FailedProof is set by a caller that has lately seen Prove refuse the host.
	FailedProof bool
}

// Claim is the ballot under which the host's WAL was written, if it can tell.
func (c Candidate) Claim() ballot.Ballot {
	if c.Relays {
		return 0
	}
	return c.Ballot
}

// losslessSince is the timeline with which the streak of the host's ballot begins, or zero.
func (c Candidate) losslessSince() uint32 {
	forks := c.History.Forks
	streak := min(c.Claim().Streak(), len(forks))
	if streak == 0 {
		return 0
	}
	return forks[len(forks)-streak].Timeline
}

// Examine asks a host who it is. A standby is not asked for its ballot, which
// would put an error in its log at every probe.
func Examine(ctx context.Context, conn *pgclient.Conn) (Candidate, error) {
	if conn.Role() == "tap" {
		return Candidate{}, fmt.Errorf("%s %w", conn.Host, ErrTap)
	}
	c, err := examine(ctx, conn)
	if err != nil {
		return Candidate{}, fmt.Errorf("%s: %w", conn.Host, err)
	}
	return c, nil
}

func examine(ctx context.Context, conn *pgclient.Conn) (c Candidate, err error) {
	c = Candidate{Host: conn.Host, InRecovery: conn.InRecovery()}
	isProxy := conn.Role() == "proxy"
	c.Relays = c.InRecovery && !isProxy
	if !c.Relays {
		var known bool
		c.Ballot, known, err = ReadBallot(ctx, conn)
		if err != nil {
			return c, err
		}
		c.Relays = isProxy && !known
	}
	c.Identity, err = conn.Identify(ctx)
	if err != nil {
		return c, err
	}
	c.History, err = conn.ReadHistory(ctx, c.History.Timeline)
	if err != nil || !isProxy || c.Relays {
		return c, err
	}
	// A proxy's ballot changes with its timeline, and the two must be of one moment.
	again, _, err := ReadBallot(ctx, conn)
	if err == nil && again != c.Ballot {
		err = errors.New("it followed a promotion just now")
	}
	return c, err
}

// ReadBallot returns the ballot that a host shows, and whether it has the setting at all.
func ReadBallot(ctx context.Context, conn *pgclient.Conn) (shown ballot.Ballot, known bool, err error) {
	text, err := conn.Show(ctx, ballot.Setting)
	if pgclient.HasCode(err, pgerrcode.UndefinedObject) {
		return 0, false, nil
	}
	if err != nil {
		return 0, false, err
	}
	shown, _ = ballot.Parse(text) // no handover wrote what does not parse, so it entitles to nothing
	return shown, true, nil
}

// DigestOver reads a candidate's WAL through a connection to it.
func (c Candidate) DigestOver(conn *pgclient.Conn) Digest {
	return func(ctx context.Context, r wal.Range) (string, error) {
		return conn.Digest(ctx, c.History.TimelineAt(r.To-1), r)
	}
}
