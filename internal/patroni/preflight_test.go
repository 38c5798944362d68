package patroni

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/status"
)

func TestAProxyThatWouldHangCommitsIsNotReady(t *testing.T) {
	leader := Node{Replication: []Sender{{Name: "p1", State: "streaming"}}}
	for _, c := range []struct {
		level  string
		quorum status.Quorum
		// problem is empty for a proxy that is ready.
		problem string
	}{
		{"on", status.Quorum{Met: true}, ""},
		{"on", status.Quorum{Rule: "a"}, "lacks the quorum"},
		{"remote_apply", status.Quorum{Met: true}, "would wait forever"},
		{"remote_apply", status.Quorum{Rule: "a", Met: true}, ""},
	} {
		view := proxyView{quorum: c.quorum}
		view.Name = "p1"
		err := view.unreadiness(leader, 0, c.level)
		if (err == nil) != (c.problem == "") || (err != nil && !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("at %s with %+v: got %v, want %q", c.level, c.quorum, err, c.problem)
		}
	}
}
