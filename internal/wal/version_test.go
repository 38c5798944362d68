package wal_test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestEachVersionsAbandonedRecordIsPassedOver(t *testing.T) {
	layout := wal.Layout{SystemID: 1, SegmentSize: 4096, PageSize: 256}
	for major, dialect := range map[int]walgen.Dialect{18: walgen.Version18, 19: walgen.Version19} {
		s := walgen.New(layout, 1, 4096)
		s.Dialect = dialect
		s.Append(walgen.Commit, 300, 1)
		s.Append(walgen.Data, 2000, 2)
		cut := s.Start + 1024
		s = s.Crash(cut)
		last := s.Append(walgen.Commit, 600, 3)

		scanner := wal.NewScanner(layout, 1, s.Start)
		if err := scanner.Feed(s.Bytes, nil); err != nil || scanner.End() != last.End {
			t.Errorf("%d: scanned up to %s of %s: %v", major, scanner.End(), last.End, err)
		}
		if got := wal.MajorVersion(s.Bytes); got != major {
			t.Errorf("%d is taken for %d", major, got)
		}
		flags := cut + 2
		for _, from := range []wal.LSN{s.Start, cut, cut + 1, flags} {
			if got := from + wal.LSN(layout.FindOverwrite(s.Range(from, s.End()), from)); got != flags {
				t.Errorf("%d: from %s, the overwrite is found at %s, want %s", major, from, got, flags)
			}
		}
	}
}
