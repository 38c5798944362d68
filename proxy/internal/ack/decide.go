package ack

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// positions are what the upstream is told. Zero is "no such position".
type positions struct{ write, flush, apply wal.LSN }

// acknowledgement is what to tell the upstream, given how far it has confirmed
// the log and what this proxy could report for itself.
//
// Without a quorum the flush position is invalid. The primary then counts this
// proxy for no commit, and its shutdown waits only for the write position.
func acknowledgement(confirmed wal.LSN, own positions, rule *quorum.Rule, standbys Standbys) (p positions, met bool) {
	if rule == nil {
		return own, true
	}
	write, flush, apply, met := standbys.Reached(rule)
	if !met {
		return positions{write: confirmed}, false
	}
	return positions{write: min(own.write, write), flush: min(own.flush, flush), apply: min(own.flush, apply)}, true
}

// atLeast raises each position to that of other.
func (p positions) atLeast(other positions) positions {
	return positions{
		write: max(p.write, other.write),
		flush: max(p.flush, other.flush),
		apply: max(p.apply, other.apply),
	}
}

// atMost lowers each position to limit.
func (p positions) atMost(limit wal.LSN) positions {
	return positions{write: min(p.write, limit), flush: min(p.flush, limit), apply: min(p.apply, limit)}
}

func describeQuorum(rule *quorum.Rule, standbys []quorum.Standby, met bool) status.Quorum {
	state := status.Quorum{Met: true, Candidates: []string{}}
	if rule == nil {
		return state
	}
	for _, standby := range standbys {
		state.Candidates = append(state.Candidates, standby.Name)
	}
	slices.Sort(state.Candidates)
	state.Rule = rule.String()
	state.Need = rule.Need()
	state.Met = met
	if !met {
		state.Reason = fmt.Sprintf(
			"commits wait for a quorum: synchronous_standby_names %s needs %d streaming, and has %d",
			state.Rule, state.Need, len(standbys))
	}
	return state
}
