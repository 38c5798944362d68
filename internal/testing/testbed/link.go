package testbed

import (
	"fmt"
	"net"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed/knobs"
)

// A Link relays TCP from its own Port to a target.
type Link struct {
	Port
	bed   *Bed
	knobs *knobs.Link
}

// Link starts a relay that adds roundTrip, half of it in each direction.
func (b *Bed) Link(target Endpoint, roundTrip time.Duration) *Link {
	b.Helper()
	l := &Link{Port: b.ReservePort(), bed: b}
	name := fmt.Sprint("link-", l.Port)
	knobsPath := b.WriteFile(name+".knobs", "")
	var err error
	l.knobs, err = knobs.Map[knobs.Link](knobsPath)
	b.Must(err)
	l.SetRoundTrip(roundTrip)
	_, targetPort, err := net.SplitHostPort(target.Addr())
	b.Must(err)
	b.Spawn(name, []string{b.faults(), "link", knobsPath, fmt.Sprint(l.Port), targetPort})
	b.Until(name+" to listen", l.knobs.Listening.Load)
	return l
}

// SetRoundTrip changes the delay for bytes that enter the link from now on.
func (l *Link) SetRoundTrip(roundTrip time.Duration) { l.knobs.OneWayDelay.Store(int64(roundTrip / 2)) }

// Stall stops all bytes until Restore. Connections stay open, and lose nothing.
func (l *Link) Stall() { l.knobs.Stall.Store(true) }

// StallFromTarget is Stall for the target's bytes alone, so that a walsender still hears acknowledgements.
func (l *Link) StallFromTarget() { l.knobs.StallBack.Store(true) }

// Cut closes every connection, dropping what is in flight, and hangs up on new
// ones until Restore.
func (l *Link) Cut() {
	l.bed.Helper()
	l.knobs.Cut.Store(true)
	l.bed.Until("the link to be cut", func() bool { return l.knobs.Open.Load() == 0 })
}

// Restore undoes a stall or a cut.
func (l *Link) Restore() {
	l.knobs.Cut.Store(false)
	l.knobs.Stall.Store(false)
	l.knobs.StallBack.Store(false)
}

// Connections returns how many connections the link has ever relayed.
func (l *Link) Connections() int64 { return l.knobs.Accepted.Load() }

// BytesToTarget returns how many bytes clients have sent into the link.
func (l *Link) BytesToTarget() int64 { return l.knobs.ToTarget.Load() }

// BytesFromTarget returns how many bytes the target has sent into the link.
func (l *Link) BytesFromTarget() int64 { return l.knobs.FromTarget.Load() }
