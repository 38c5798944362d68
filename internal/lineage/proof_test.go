package lineage

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/wal"
)

// textDigest reads WAL that is text, one record a position. A "_" is no longer kept.
func textDigest(text string) Digest {
	return func(_ context.Context, r wal.Range) (string, error) {
		if strings.Contains(text[r.From:r.To], "_") {
			return "", nil
		}
		return text[r.From:r.To], nil
	}
}

func textWAL(text string) WAL {
	return WAL{
		Layout: wal.Layout{SegmentSize: 1 << 20, PageSize: 1 << 10},
		Digest: textDigest(text),
		Witness: func(_ context.Context, before wal.LSN) (wal.Range, error) {
			return wal.Range{From: before - 1, To: before}, nil
		},
	}
}

func TestProve(t *testing.T) {
	const ourWAL = "abcdef"
	plain := Lineage{SystemID: 7, History: child, Confirmed: 6, LastHost: "elsewhere:5432"}
	plain.Entered(2, 0)
	fenced := plain
	fenced.Fence(2, 30)
	atFork := Lineage{SystemID: 7, History: child, Confirmed: 4}
	atFork.Entered(2, 10)
	returning := plain
	returning.LastHost = Candidate{}.Host.String()

	for name, c := range map[string]struct {
		ours    Lineage
		history wal.History
		ballot  ballot.Ballot
		wal     string
		// shared is zero for a refusal.
		shared uint32
	}{
		"the same WAL":                        {plain, child, 0, "abcdefg", 2},
		"other WAL under the same name":       {plain, child, 0, "abcdXYZ", 0},
		"a promotion below the log's end":     {plain, descendant(child, 3, 5), 0, "abcdeYZ", 2},
		"a namesake's promotion":              {plain, descendant(child, 3, 5), 0, "abcdXYZ", 0},
		"a stranger that lacks the WAL":       {plain, child, 0, "______g", 0},
		"the last host, which lacks the WAL":  {returning, child, 0, "______g", 2},
		"a ballot of unknown age":             {plain, child, 30, "abcdXYZ", 0},
		"an heir with the same name":          {fenced, child, 30, "abcdXYZ", 1},
		"a twin, for a log at its fork":       {atFork, child, 30, "abcdXYZ", 1},
		"an heir of another branch":           {fenced, rival, 30, "abcWXYZ", 1},
		"an heir that differs on every level": {fenced, child, 30, "TUVWXYZ", 0},
	} {
		host := heirAt(c.history, c.ballot)
		host.Flushed = wal.LSN(len(c.wal))
		shared, err := c.ours.Prove(t.Context(), textWAL(ourWAL), host, textDigest(c.wal))
		if shared != c.shared || (err == nil) != (c.shared != 0) {
			t.Errorf("%s: shares timeline %d, %v; want %d", name, shared, err, c.shared)
		}
	}
}

func TestAFailedReadProvesNothing(t *testing.T) {
	failure := errors.New("gone")
	broken := func(context.Context, wal.Range) (string, error) { return "", failure }
	ours := Lineage{SystemID: 7, History: child, Confirmed: 6}
	ours.Fence(2, 30)
	if _, err := ours.Prove(t.Context(), textWAL("abcdef"), heirAt(child, 30), broken); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}

func TestAnEarlierBallotNeedsAWitness(t *testing.T) {
	ours := Lineage{SystemID: 7, History: child, Confirmed: 6}
	ours.Entered(2, 30)
	newLog := textWAL("______")
	newLog.Witness = func(context.Context, wal.LSN) (wal.Range, error) { return wal.Range{}, nil }
	host := heirAt(descendant(child, 3, 6), 20)
	if _, err := ours.Prove(t.Context(), newLog, host, textDigest("abcdXYZ")); !errors.Is(err, ErrUnproven) {
		t.Errorf("got %v", err)
	}
}
