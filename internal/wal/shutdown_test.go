package wal_test

import (
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestAShutdownCheckpointIsFoundWhereverItLies(t *testing.T) {
	layout := wal.Layout{SystemID: 1, SegmentSize: 1024, PageSize: 256}
	endsInShutdown := func(s *walgen.Stream, end wal.LSN) bool {
		from := max(s.Start, end-wal.ShutdownReach)
		return layout.EndsInShutdown(slices.Clone(s.Range(from, end)), end)
	}
	for _, size := range []int{114, 122} { // up to version 18, and from 19
		for before := walgen.HeaderSize; before < 1200; before += 8 {
			s := walgen.New(layout, 1, 1024)
			s.Append(walgen.Data, before, 0)
			checkpoint := s.Append(walgen.Shutdown, size, 1)
			s.Append(walgen.Commit, size, 1)
			for end := s.Start; end <= s.End(); end++ {
				if got := endsInShutdown(s, end); got != (end == checkpoint.End) && s.IsCut(end) {
					t.Fatalf("with a checkpoint from %s to %s, the answer for %s is %v",
						checkpoint.Start, checkpoint.End, end, got)
				}
			}
			s.Range(checkpoint.End-8, checkpoint.End)[0]++
			if endsInShutdown(s, checkpoint.End) {
				t.Fatalf("a record that ends at %s passes with a wrong checksum", checkpoint.End)
			}
		}
	}
}
