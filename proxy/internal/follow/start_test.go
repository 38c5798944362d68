package follow

import (
	"testing"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestStartingPoint(t *testing.T) {
	id := pgclient.Identity{History: wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 100}}}, Flushed: 200}
	for _, c := range []struct {
		slot, configured, want wal.LSN
		timeline               uint32
	}{
		{0, 0, 200, 2}, {99, 0, 99, 1}, {100, 0, 100, 2}, {300, 0, 200, 2},
		{0, 50, 50, 1}, {150, 50, 150, 2}, {150, 300, 150, 2},
	} {
		timeline, at, err := startingPoint(id, c.slot, c.configured)
		if timeline != c.timeline || at != c.want || err != nil {
			t.Errorf("%+v: got timeline %d at %d, %v", c, timeline, at, err)
		}
	}
	if _, _, err := startingPoint(id, 0, 201); err == nil {
		t.Error("a start beyond the upstream's WAL was accepted")
	}
}
