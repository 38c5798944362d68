package proxy

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func TestAHandoversStepsComeInOrder(t *testing.T) {
	f := fixture.New(t)
	clients := fanout.New(f.Settings, f.Store, nil)
	acker := ack.New(f.Settings, f.Store, clients, f.Logger)
	follower := follow.New(f.Settings, f.Store, slots.New(f.Settings, f.Store), acker, nil, f.Logger)
	h := &handover{follower: follower, clients: clients, store: f.Store, logger: f.Logger}
	refused := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	f.StartLog()
	confirmed := f.Commit()
	tail := f.CommitEarly()

	refused(h.Release(f.Log, "heir", tail), "not fenced")
	_, err := h.Fence(f.Log, 0, 0)
	refused(err, "has seen timeline 1")
	contents, err := h.Fence(f.Log, 1, 0)
	if err != nil || !contents.Fenced() || contents.Received != tail {
		t.Fatalf("the fence found %+v, %v", contents, err)
	}

	refused(h.Release(f.Log, "heir", confirmed), "ends at "+tail.String())
	f.Must(h.Release(f.Log, "first", tail))
	f.Must(h.Release(f.Log, "heir", tail))
	if clients.IsGranted("first") || !clients.IsGranted("heir") || f.Log.State().Released != tail {
		t.Error("the tail is not released to the last standby named, and to it alone")
	}

	outcome, err := h.Resume(t.Context(), f.Log, true)
	f.Must(err)
	if state := f.Log.State(); state.Fenced || state.Received != confirmed || !strings.Contains(outcome, "rebuild") {
		t.Errorf("resuming by force said %q, and left %+v", outcome, state)
	}
}
