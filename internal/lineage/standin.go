package lineage

import (
	"context"
	"errors"

	"github.com/walproxy/walproxy/internal/wal"
)

// StandIn is a proxy that is proven to have an upstream's history, and so can
// answer for WAL that the upstream has removed.
type StandIn struct {
	// End is how far that proof goes.
	End wal.LSN
	// Digest reads the upstream's WAL, and the proxy's where that is gone.
	Digest Digest
}

// StandInFor compares a proxy's confirmed WAL with an upstream's, as late as both have it.
// Nobody's word will do here: the proxy may be following a deposed primary.
func (r Report) StandInFor(ctx context.Context, proxy WAL, upstream Candidate, theirs Digest) (StandIn, error) {
	if r.SystemID != upstream.SystemID {
		return StandIn{}, errors.New("it holds another cluster's WAL")
	}
	end := min(r.Confirmed, upstream.Flushed)
	if parting, haveParted := upstream.History.Parting(r.History); haveParted {
		end = min(end, parting)
	}
	witness, err := proxy.Witness(ctx, end)
	if err != nil {
		return StandIn{}, err
	}
	verdict, err := proxy.CompareRange(ctx, theirs, witness)
	switch {
	case err != nil:
		return StandIn{}, err
	case verdict == Differs:
		return StandIn{}, errors.New("it has another history than the upstream")
	case verdict == Unknown || witness.From == witness.To:
		return StandIn{}, errors.New("it has no WAL that the upstream still has, to compare")
	}
	digest := func(ctx context.Context, piece wal.Range) (string, error) {
		sum, err := theirs(ctx, piece)
		if sum == "" && err == nil && piece.To <= end {
			return proxy.Digest(ctx, piece)
		}
		return sum, err
	}
	return StandIn{End: end, Digest: digest}, nil
}
