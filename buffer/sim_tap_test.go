package buffer

import (
	"slices"

	"github.com/walproxy/walproxy/internal/testing/walgen"
)

// tap is a connection to the tap of one life of the primary, and may outlast it.
type tap struct {
	hints *Hints
	life  *life
	next  lsn
	// horizon is on its way until it is zero.
	horizon lsn
	// isMisplaced is set if it reads another server's files.
	isMisplaced bool
}

func (n *node) connectTap() {
	if n.tap != nil {
		n.tap.hints.Close()
	}
	t := &tap{hints: n.log.TakeHints(), life: n.primary, next: n.log.State().Confirmed}
	if n.misplacedTaps && n.oneIn(3) {
		t.life = n.copyOfPrimary()
		t.isMisplaced = true
		n.counts["taps on another server"]++
	}
	if n.ahead && n.upstream == nil {
		lastByte := max(t.life.End(), t.life.remnantEnd) - 1
		t.horizon = tinyLayout.PageStart(lastByte) + lsn(tinyLayout.PageSize)
	}
	n.tap = t
}

func (n *node) useTap() {
	if n.ahead && n.upstream != nil { // its early bytes come from that proxy alone
		return
	}
	if n.tap == nil || (n.tap.life != n.primary && n.oneIn(n.tap.patience())) {
		if n.connection == nil || n.timeline != n.primary.Timeline {
			return
		}
		n.connectTap()
		if n.oneIn(4) {
			return
		}
	}
	t := n.tap
	if t.horizon != 0 {
		t.hints.Horizon(t.horizon)
		t.horizon = 0
	}
	if t.next >= t.life.End() {
		n.findMore(t)
	}
	if n.oneIn(3) {
		confirmed, err := t.hints.Confirmed()
		if err != nil {
			n.closeTap()
			return
		}
		if t.life == n.primary { // it reads the files anew, so a dead one cannot skip
			t.next = max(t.next, confirmed)
		}
	}
	n.sendHints(t)
}

// patience is how many steps a tap that does not read the primary lasts, on average.
func (t *tap) patience() int {
	if t.isMisplaced {
		return 16
	}
	return 4
}

// findMore gives a tap that has sent everything something new to read.
func (n *node) findMore(t *tap) {
	switch {
	case t.isMisplaced:
		t.life.Append(walgen.Commit, walgen.HeaderSize+60+n.random.IntN(200), byte(n.random.Uint32()))
	case t.life != n.primary:
	case t.life.showsRemnant() && n.oneIn(2):
		remnant := t.life.lost
		t.life = n.copyOfPrimary()
		for _, record := range remnant {
			t.life.Append(record.Kind, record.Size, record.Fill)
		}
		n.counts["remnants beyond a hole read"]++
	default:
		n.primaryWrites()
	}
}

func (n *node) sendHints(t *tap) {
	unsent := t.life.Records[len(t.life.Whole(t.next)):]
	// The first early bytes wait for a write of the mark.
	if len(unsent) == 0 || (n.log.pos.onlyFlushed && !n.canTake(needMark)) {
		return
	}
	last := unsent[n.random.IntN(min(4, len(unsent)))]
	from := t.next
	data := t.life.Range(t.next, last.Next)
	if n.wrongTaps && n.oneIn(4) {
		data = slices.Clone(data)
		if n.oneIn(2) {
			data = data[:1+n.random.IntN(len(data))]
		} else if last.Start >= from {
			data[last.Start-from+4] ^= 0xFF
		}
	}
	t.next += lsn(len(data))
	if n.tracing {
		n.note("gets a hint ", from, " ", t.next)
	}
	if _, err := n.attempt(func() error { return t.hints.Add(from, data) }); err != nil {
		n.counts["taps refused"]++
		n.closeTap()
	}
}

func (n *node) closeTap() {
	n.tap.hints.Close()
	n.tap = nil
}
