package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// archiveStep divides every segment.
	archiveStep = 1 << 20
	// mostUnchecked is how much of one record waits in memory for its checksum.
	mostUnchecked = 8 << 20
)

// fillFromArchive takes the log's timeline from the archive, as far as that goes.
func (g gap) fillFromArchive(ctx context.Context) error {
	cache := g.follower.archive.Cache()
	if cache == nil {
		return errors.New("there is no archive to read")
	}
	feed, limit, err := g.open(ctx, g.upstream.DigestOver(g.conn))
	if err != nil {
		return fmt.Errorf("the archive cannot vouch for the upstream: %w", err)
	}
	cursor := cache.NewCursor(g.log.Layout(), func(ready <-chan struct{}) error {
		select {
		case <-ready:
			return ctx.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	defer cursor.Close()
	into := g.newFiller(feed, "the archive")
	read := func(p []byte, at wal.LSN) error { return cursor.Read(p, at, g.upstream.History, limit) }
	scanner := wal.NewScanner(g.log.Layout(), g.upstream.History.Timeline, feed.Start())
	err = copyChecked(scanner, limit, read, func(at wal.LSN, data []byte) error {
		defer g.log.Flush()
		return into.add(at, data)
	})
	switch {
	case into.hasFilled(): // the next try gets the rest, or says what stops it
		return nil
	case err == nil, errors.Is(err, archive.ErrNotFound):
		return fmt.Errorf("the archive has nothing beyond %s", into.began)
	}
	return fmt.Errorf("the archive: %w", err)
}

// copyChecked passes on the WAL from a scanner's position to a limit, once the scanner
// has passed it. Another tool's archive can hold anything, and confirmed WAL is never taken back.
func copyChecked(
	scanner *wal.Scanner, limit wal.LSN, read func([]byte, wal.LSN) error, add func(wal.LSN, []byte) error,
) error {
	var pending []byte
	next := scanner.Pos() // where pending starts
	release := func(upTo wal.LSN) error {
		if upTo <= next {
			return nil
		}
		err := add(next, pending[:upTo-next])
		pending = slices.Delete(pending, 0, int(upTo-next))
		next = upTo
		return err
	}
	for at := next; at < limit; at = scanner.Pos() {
		held := len(pending)
		size := int(min(archiveStep, limit-at))
		pending = slices.Grow(pending, size)[:held+size]
		if err := read(pending[held:], at); err != nil {
			// The archive ends with a segment, perhaps within a record. The upstream may have only the rest.
			if errors.Is(err, archive.ErrNotFound) {
				err = errors.Join(err, release(at))
			}
			return err
		}
		invalid := scanner.Feed(pending[held:], nil)
		checked := min(scanner.End(), scanner.Pos())
		if invalid != nil {
			return errors.Join(fmt.Errorf("the WAL after %s is invalid: %w", checked, invalid), release(checked))
		}
		if scanner.Pos()-checked > mostUnchecked || scanner.Pos() == limit {
			checked = scanner.Pos()
		}
		if err := release(checked); err != nil {
			return err
		}
	}
	return nil
}
