package session

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/status"
)

func TestAClientIsStuckUntilItIsServedOrStopsAsking(t *testing.T) {
	start := time.Unix(1e9, 0)
	later := start.Add(time.Second)
	client := func(address, state string, since time.Time) []status.Client {
		return []status.Client{{ApplicationName: "s", Address: address, State: state, Since: since}}
	}
	for name, c := range map[string]struct {
		refusals  int
		streaming []status.Client
		now       time.Time
		isStuck   bool
	}{
		"refused once":              {1, nil, later, false},
		"refused again":             {2, nil, later, true},
		"asking once more":          {2, client("h:2", "catchup", later), later, true},
		"a namesake elsewhere":      {2, client("other:2", status.Streaming, later), later, true},
		"a namesake that was there": {2, client("h:2", status.Streaming, start.Add(-time.Second)), later, true},
		"served since":              {2, client("h:2", status.Streaming, later), later, false},
		"gone":                      {2, nil, later.Add(refusalMemory), false},
	} {
		var refusals Refusals
		for range c.refusals {
			refusals.note(askerAt("s", "h:1"), errors.New("removed"), start)
		}
		if got := refusals.Stuck(c.streaming, c.now); (len(got) == 1) != c.isStuck {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestRefusalsAreLimited(t *testing.T) {
	var refusals Refusals
	now := time.Now()
	for i := range 4 * mostRefused {
		refusals.note(askerAt(fmt.Sprint(i/2), "h:1"), errors.New("removed"), now)
	}
	if got := len(refusals.Stuck(nil, now)); got != mostRefused {
		t.Errorf("%d clients are remembered", got)
	}
}
