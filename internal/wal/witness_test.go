package wal_test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestAWitnessEndsWithTheLastWholeRecord(t *testing.T) {
	layout := wal.Layout{SystemID: 7, SegmentSize: 1024, PageSize: 256}
	stream := walgen.New(layout, 1, 4096)
	stream.Append(walgen.Commit, 40, 1)
	stream.Append(walgen.Data, 3500, 2) // longer than three segments
	stream.Append(walgen.Commit, 40, 3)
	switched := stream.Append(walgen.Switch, walgen.HeaderSize, 0)
	stream.Litter(switched.End, switched.Next)
	stream.Append(walgen.Data, 300, 4)
	read := func(p []byte, at wal.LSN) error {
		copy(p, stream.Range(at, at+wal.LSN(len(p))))
		return nil
	}

	for end := stream.Start; end <= stream.End(); end += 8 {
		var want wal.Range
		if len(stream.Whole(end)) > 0 {
			last := stream.Last(end)
			want = wal.Range{From: layout.SegmentStart(last.Start), To: last.End}
		}
		got, err := layout.Witness(1, wal.Range{From: stream.Start, To: end}, read)
		if got != want || err != nil {
			t.Fatalf("before %s: got %v, %v; want %v", end, got, err, want)
		}
	}
}

func TestWhereHistoriesPart(t *testing.T) {
	root := wal.History{Timeline: 1}
	second := wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 100}}}
	third := wal.History{Timeline: 3, Forks: []wal.Fork{{Timeline: 1, At: 100}, {Timeline: 2, At: 200}}}
	for name, c := range map[string]struct {
		other wal.History
		// at is zero if they never part.
		at wal.LSN
	}{
		"itself":                  {second, 0},
		"its parent":              {root, 100},
		"its child":               {third, 200},
		"a namesake":              {wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 80}}}, 80},
		"a sibling from one spot": {wal.History{Timeline: 3, Forks: second.Forks}, 100},
	} {
		at, parted := second.Parting(c.other)
		back, _ := c.other.Parting(second)
		if at != c.at || back != c.at || parted != (c.at != 0) {
			t.Errorf("%s: parts at %s and, the other way, at %s; want %s", name, at, back, c.at)
		}
	}
}
