package lineage

import (
	"testing"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestOnlyAProvenProxyStandsInForTheUpstream(t *testing.T) {
	first := wal.History{Timeline: 1}
	promoted := wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 5}}}
	upstream := Candidate{Identity: pgclient.Identity{SystemID: 7, History: promoted, Flushed: 8}}
	theirs := textDigest("____eFGH")
	for name, c := range map[string]struct {
		systemID uint64
		history  wal.History
		wal      string
		// end is zero for a refusal.
		end wal.LSN
	}{
		"it follows the upstream":        {7, promoted, "abcdeFG", 7},
		"it follows the deposed primary": {7, first, "abcdefghij", 5},
		"it follows a twin":              {7, promoted, "abcdeXY", 0},
		"it lags too far to compare":     {7, first, "abcd", 0},
		"it is of another cluster":       {8, promoted, "abcdeFG", 0},
	} {
		report := Report{Lineage: Lineage{SystemID: c.systemID, History: c.history, Confirmed: wal.LSN(len(c.wal))}}
		standIn, err := report.StandInFor(t.Context(), textWAL(c.wal), upstream, theirs)
		if standIn.End != c.end || (err == nil) != (c.end != 0) {
			t.Fatalf("%s: it stands in up to %d, want %d; error: %v", name, standIn.End, c.end, err)
		}
		if err != nil {
			continue
		}
		if sum, _ := standIn.Digest(t.Context(), wal.Range{From: 1, To: 3}); sum != "bc" {
			t.Errorf("%s: the upstream's removed WAL reads as %q", name, sum)
		}
	}
}
