package buffer

import "github.com/walproxy/walproxy/internal/testing/walgen"

// meetImpostor follows a server that was restored from a backup, and has
// written commits of its own on the same timeline since. The log lacks those,
// so it must acknowledge none of them.
func (n *node) meetImpostor() {
	state := n.log.State()
	truth := n.truth[state.Timeline].Stream
	start := tinyLayout.SegmentStart(state.Confirmed)
	backup := truth.Last(n.between(max(truth.Start, start-300), state.Confirmed)).Next
	impostor := truth.Promote(state.Timeline, backup)
	for goal := n.between(start, state.Confirmed+200); impostor.End() <= goal; {
		impostor.Append(walgen.Commit, walgen.HeaderSize+n.random.IntN(60), byte(n.random.Uint32()))
	}
	if impostor.End() >= state.Confirmed && truth.Matches(impostor.Range(start, state.Confirmed), start) {
		return // no comparison can tell the two apart
	}

	n.disconnect()
	feed, ok := n.follow()
	if !ok {
		return
	}
	feed.UpstreamEndsAt(impostor.End())
	for at, refused := start, false; ; {
		if _, position := feed.Positions(); commitsIn(impostor, backup, position) > 0 {
			n.failf("guarantee 4: %s acknowledges %s to a server that left its history at %s", n.name, position, backup)
		}
		if refused || at == impostor.End() {
			break
		}
		to := n.someCut(impostor, at, impostor.End(), 3)
		refused = feed.Flushed(at, impostor.Range(at, to)) != nil
		at = to
	}
	if feed.Proven() {
		n.failf("guarantee 4: %s takes a server that left its history at %s for proven", n.name, backup)
	}
	n.counts["impostors refused"]++
}
