package ack

import (
	"testing"

	"github.com/walproxy/walproxy/internal/quorum"
)

func TestAcknowledgement(t *testing.T) {
	const confirmed, safe = 100, 80
	ahead := quorum.Standby{Name: "a", Write: 100, Flush: 100, Apply: 90}
	behind := quorum.Standby{Name: "b", Write: 70, Flush: 60, Apply: 50}
	receiver := quorum.Standby{Name: "c", Write: 75, Flush: 75}
	for _, c := range []struct {
		name, rule string
		standbys   []quorum.Standby
		want       positions
		met        bool
	}{
		{"the proxy alone applies nothing", "", []quorum.Standby{ahead}, positions{safe, safe, 0}, true},
		{"a standby cannot stand in for the proxy's disk", "a", []quorum.Standby{ahead},
			positions{safe, safe, safe}, true},
		{"the slower of two", "ANY 2 (a, b)", []quorum.Standby{ahead, behind}, positions{70, 60, 50}, true},
		{"the first listed", "b, a", []quorum.Standby{ahead, behind}, positions{70, 60, 50}, true},
		{"a receiver applies nothing", "ANY 2 (*)", []quorum.Standby{ahead, receiver}, positions{75, 75, 0}, true},
		{"too few leave only what a shutdown needs", "ANY 2 (a, b)", []quorum.Standby{ahead, receiver},
			positions{write: confirmed}, false},
		{"nobody", "*", nil, positions{write: confirmed}, false},
	} {
		rule, err := quorum.Parse(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		own := positions{write: safe, flush: safe}
		got, met := acknowledgement(confirmed, own, rule, &fakeClients{standbys: c.standbys})
		if got != c.want || met != c.met {
			t.Errorf("%s: got %+v, %t; want %+v, %t", c.name, got, met, c.want, c.met)
		}
	}
}

func TestAQuorumBoundsWhatIsAcknowledgedAhead(t *testing.T) {
	const confirmed = 100
	own := positions{write: 300, flush: 200}
	standbys := []quorum.Standby{
		{Name: "stock", Write: 100, Flush: 100, Apply: 100},
		{Name: "far", Write: 400, Flush: 150},
	}
	for text, want := range map[string]positions{
		"":      {write: 300, flush: 200},
		"stock": {write: 100, flush: 100, apply: 100},
		"far":   {write: 300, flush: 150},
	} {
		rule, err := quorum.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := acknowledgement(confirmed, own, rule, &fakeClients{standbys: standbys}); got != want {
			t.Errorf("under %q: got %+v, want %+v", text, got, want)
		}
	}
}
