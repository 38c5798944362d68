package follow

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func TestOnlyCheckedWALLeavesTheArchive(t *testing.T) {
	const start, segment = fixture.Start, 1 << 20
	primary := walgen.New(fixture.Layout, 1, start)
	for primary.End() < start+3*segment {
		primary.Append(walgen.Commit, 100_000, 1)
	}
	beforeSecondSegment := primary.Last(start + segment).End
	damaged := slices.Clone(primary.Bytes)
	damaged[segment-100] ^= 1 // in the record that crosses into the second

	for name, c := range map[string]struct {
		archived    []byte
		limit, want wal.LSN
		failure     error
	}{
		"all of it":         {primary.Bytes, primary.End(), primary.End(), nil},
		"up to a fork":      {primary.Bytes, beforeSecondSegment, beforeSecondSegment, nil},
		"the archive ends":  {primary.Bytes[:2*segment], primary.End(), start + 2*segment, archive.ErrNotFound},
		"a record is wrong": {damaged, primary.End(), beforeSecondSegment, wal.ErrChecksum},
	} {
		read := func(p []byte, at wal.LSN) error {
			if int(at-start) >= len(c.archived) {
				return archive.ErrNotFound
			}
			copy(p, c.archived[at-start:])
			return nil
		}
		var got []byte
		scanner := wal.NewScanner(fixture.Layout, 1, start)
		err := copyChecked(scanner, c.limit, read, func(at wal.LSN, data []byte) error {
			if end := at + wal.LSN(len(data)); at != start+wal.LSN(len(got)) || !primary.IsCut(end) {
				t.Errorf("%s: passed on %s to %s", name, at, end)
			}
			got = append(got, data...)
			return nil
		})
		if !errors.Is(err, c.failure) || !bytes.Equal(got, primary.Range(start, c.want)) {
			t.Errorf("%s: passed on WAL up to %s, want %s; error: %v", name, start+wal.LSN(len(got)), c.want, err)
		}
	}
}
