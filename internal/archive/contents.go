package archive

import (
	"context"
	"strings"

	"github.com/walproxy/walproxy/internal/wal"
)

const maxHoles = 16

// Contents is what a listing of the archive shows.
type Contents struct {
	// SystemID is zero if not even that could be read.
	SystemID    uint64
	Segments    int
	First, Last string
	// Holes are the first few runs of missing segments.
	Holes []Hole
}

// Hole is a run of segments that are missing although later ones are there.
type Hole struct {
	From, To wal.LSN
}

// List goes through the archive's segments. A timeline may start anywhere up to the
// end of those before it, since a fork may drop WAL that was archived.
func (s *Store) List(ctx context.Context) (Contents, error) {
	layout, err := s.layout(ctx)
	if err != nil {
		return Contents{}, err
	}
	contents := Contents{SystemID: layout.SystemID}
	var lastTimeline uint32
	var next, furthest lsn
	err = s.bucket.list(ctx, segmentDir, func(key string) {
		name := strings.TrimSuffix(key, objectSuffix)
		timeline, start, ok := layout.ParseSegmentName(name)
		if !ok {
			return
		}
		if timeline != lastTimeline {
			next = furthest
		}
		if contents.Segments == 0 {
			contents.First = name
		} else if start > next && len(contents.Holes) < maxHoles {
			contents.Holes = append(contents.Holes, Hole{next, start})
		}
		contents.Segments++
		contents.Last = name
		lastTimeline = timeline
		next = layout.NextSegment(start)
		furthest = max(furthest, next)
	})
	return contents, err
}
