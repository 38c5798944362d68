package archive

import (
	"context"
	"errors"
	"strings"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// searchGrowth makes each step back a quarter of the distance so far. So a search finds
// any archive that is a quarter as long as the gap after it, in 60 tries for 2^20 segments.
const searchGrowth = 4

// findEnd returns where the archive's segments of this history end, at or before a
// position. If it finds none it returns zero, and the continuity that this means.
func (a *Archiver) findEnd(ctx context.Context, v view, before lsn) (end lsn, otherwise string, err error) {
	switch {
	case v.start >= before: // nothing earlier is wanted
		return before, "", nil
	case a.Cache == nil:
		return 0, status.ContinuityUnknown, nil
	case a.Cache.store == nil:
		end, err = searchEnd(v.layout, before, func(at lsn) (bool, error) { return a.has(ctx, v, at) })
		return end, status.ContinuityUnknown, err
	}
	if err := a.Cache.store.claim(ctx, v.layout); err != nil { // another cluster's names would mislead
		return 0, "", err
	}
	if found, _ := a.has(ctx, v, before-1); found { // the usual case needs no listing
		return before, "", nil
	}
	end, err = a.Cache.store.listEnd(ctx, v, before)
	return end, status.ContinuityFirst, err
}

// has asks whether the destination holds the segment at a position. It reports false if it cannot be read back.
func (a *Archiver) has(ctx context.Context, v view, at lsn) (found bool, err error) {
	name := v.history.SegmentFile(v.layout, at)
	switch {
	case a.Cache == nil:
		return false, nil
	case a.Cache.store != nil:
		_, err = a.Cache.store.manifest(ctx, v.layout, name)
	default:
		err = a.Cache.command.find(ctx, v.layout, name)
	}
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// listEnd passes over the segments of timelines that the history has left.
func (s *Store) listEnd(ctx context.Context, v view, before lsn) (end lsn, err error) {
	err = s.For(v.layout.SystemID).bucket.list(ctx, segmentDir, func(key string) {
		name := strings.TrimSuffix(key, objectSuffix)
		_, start, ok := v.layout.ParseSegmentName(name)
		if ok && start < before && name == v.history.SegmentFile(v.layout, start) {
			end = max(end, v.layout.NextSegment(start))
		}
	})
	return end, err
}

// searchEnd is for an archive that cannot be listed. It steps back until it
// finds a segment, and then halves its last step. It returns zero if it finds none.
func searchEnd(layout wal.Layout, before lsn, has func(at lsn) (bool, error)) (lsn, error) {
	size := lsn(layout.SegmentSize)
	first := before / size // these count segments, and a cluster's first is number 1
	missing := first
	var present lsn
	for missing > 1 && present == 0 {
		step := max(1, (first-missing)/searchGrowth)
		next := missing - min(step, missing-1)
		found, err := has(next * size)
		if err != nil {
			return 0, err
		}
		if found {
			present = next
		} else {
			missing = next
		}
	}
	if present == 0 {
		return 0, nil
	}
	for missing-present > 1 {
		middle := (present + missing) / 2
		found, err := has(middle * size)
		if err != nil {
			return 0, err
		}
		if found {
			present = middle
		} else {
			missing = middle
		}
	}
	return missing * size, nil
}
