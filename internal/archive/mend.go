package archive

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// A search or a fill that has failed is tried again, with pauses that double between these.
const (
	firstMendPause = time.Second
	maxMendPause   = 10 * time.Minute
)

// Fetch writes a segment from before the log's oldest WAL to a file, from a server that shares the log's history.
type Fetch func(ctx context.Context, timeline uint32, segment wal.Range, into *os.File) error

// mender finds out what the archive lacks of the WAL before the log, and gets that from elsewhere.
// It works beside the log and the archiving of new WAL, so neither waits for it.
type mender struct {
	*Archiver
	log   *buffer.Log
	fetch Fetch
	// searched keeps a search that found nothing from being repeated before the next start or reload.
	searched bool
}

// run works until ctx ends. It fails only when a flush in the data directory has.
func (m *mender) run(ctx context.Context) error {
	pause := backoff.Delay{First: firstMendPause, Longest: maxMendPause}
	var retryAt time.Time
	for backoff.Sleep(ctx, pollInterval) {
		isUntried := slices.ContainsFunc(m.stored.current.Load().Gaps, isFilling)
		if !isUntried && time.Now().Before(retryAt) {
			continue
		}
		failure := errors.Join(m.search(ctx), m.fillAll(ctx))
		if disk.IsFailedSync(failure) {
			return failure
		}
		if failure == nil {
			pause.Reset()
		} else {
			retryAt = time.Now().Add(pause.Next())
		}
	}
	return nil
}

func isFilling(gap status.ArchiveGap) bool { return gap.State == status.GapFilling }

// search settles where the archive ended when the archiver began.
func (m *mender) search(ctx context.Context) error {
	p, v, err := m.stored.update(m.log)
	if err != nil {
		return err
	}
	mayKnowNow := p.Continuity == status.ContinuityUnknown && m.Cache != nil && !m.searched
	if p.awaitsStart(v) || (p.Continuity != status.ContinuityChecking && !mayKnowNow) {
		return nil
	}
	end, otherwise, err := m.findEnd(ctx, v, p.Began)
	if ctx.Err() != nil {
		return nil
	}
	m.noteSearch(err)
	if err != nil {
		return err
	}
	m.searched = true
	joined, err := m.stored.amend(p, func(p progress) progress { return p.joinAt(end, otherwise, time.Now().UTC()) })
	if joined.Continuity == status.ContinuityUnknown {
		m.logger.Warn("cannot know whether the archive has the WAL before this log; on a first install it has none, "+
			"and otherwise set archive.start_lsn to where it ends", zap.Stringer("log_begins", p.Began))
	} else {
		m.logger.Info("looked for the archive's end",
			zap.String("continuity", joined.Continuity), zap.Stringer("archives_from", joined.Began))
	}
	return err
}

func (m *mender) noteSearch(failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report.SearchError = ""
	if failure != nil {
		m.report.SearchError = failure.Error()
		m.logger.Warn("cannot know yet whether the archive has the WAL before this log", zap.Error(failure))
	}
}

func (m *mender) fillAll(ctx context.Context) (failures error) {
	p := *m.stored.current.Load()
	for _, gap := range p.Gaps {
		isWorthRetry := gap.State == status.GapOpen && time.Since(gap.Time) < fillFor && !m.isFailing()
		if isFilling(gap) || isWorthRetry {
			failures = errors.Join(failures, m.fill(ctx, p, gap))
		}
	}
	return failures
}

// fill goes from a gap's end towards its start, since servers keep their newest WAL longest.
// So the first segment that nobody has ends the attempt, however long the gap is.
func (m *mender) fill(ctx context.Context, p progress, gap status.ArchiveGap) error {
	size := lsn(m.log.Layout().SegmentSize)
	for end := lsn(gap.To); end > lsn(gap.From); end -= size {
		segment := wal.Range{From: end - size, To: end}
		failure := m.fillSegment(ctx, segment)
		if ctx.Err() != nil {
			return nil
		}
		if failure != nil {
			gap.To = status.LSN(end)
			return errors.Join(failure, m.giveUp(p, gap, failure))
		}
		_, err := m.stored.amend(p, func(p progress) progress {
			p.Gaps = p.Gaps.without(segment)
			return p
		})
		if err != nil {
			return err
		}
	}
	m.logger.Info("filled a gap in the archive", zap.Stringer("from", gap.From), zap.Stringer("to", gap.To))
	return nil
}

// giveUp raises the alarm for what is left of a gap, unless that has been done.
func (m *mender) giveUp(p progress, rest status.ArchiveGap, cause error) error {
	fields := []zap.Field{zap.Stringer("from", rest.From), zap.Stringer("to", rest.To), zap.Error(cause)}
	if !isFilling(rest) {
		m.logger.Info("still cannot fill a gap in the archive", fields...)
		return nil
	}
	m.logger.Error("the archive has a gap before this log, which could not be filled; take a new base backup",
		fields...)
	_, err := m.stored.amend(p, func(p progress) progress {
		p.Gaps = p.Gaps.inState(status.GapOpen, func(gap status.ArchiveGap) bool {
			return isFilling(gap) && gap.From == rest.From
		})
		return p
	})
	return err
}

func (m *mender) fillSegment(ctx context.Context, segment wal.Range) error {
	v := m.stored.view(m.log)
	if found, _ := m.has(ctx, v, segment.From); found { // if it cannot tell, the segment is offered
		return nil
	}
	if err := m.claim(ctx, v.layout); err != nil {
		return err
	}
	name := v.history.SegmentFile(v.layout, segment.From)
	if segment.From >= v.oldest {
		return m.sendOne(ctx, m.log, v, job{name: name, from: segment.From, to: segment.To})
	}
	copied, err := m.emptyFile(v.layout)
	if err != nil {
		return err
	}
	defer copied.Close()
	if err := m.fetch(ctx, v.history.TimelineAt(segment.To-1), segment, copied); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := checkSegment(copied, v.layout, name); err != nil {
		return fmt.Errorf("%s came damaged: %w", name, err)
	}
	return m.put(ctx, v.layout, file{name, v.layout.SegmentSize, v.layout.SegmentSize, copied})
}

// emptyFile returns a file with no name, whose space is freed when it is closed.
func (m *mender) emptyFile(layout wal.Layout) (*os.File, error) {
	scratch, err := newScratch(m.stored.dir, layout)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // or the next start does
	return os.Create(filepath.Join(scratch, "segment"))
}
