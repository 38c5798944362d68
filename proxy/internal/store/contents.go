package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
)

// Contents is what a handover or a learner finds in a proxy.
type Contents struct {
	lineage.Report
	// HistoryFile is the current timeline's, or nil if it has none.
	HistoryFile []byte
}

// Contents describes the log.
func (s *Store) Contents(log *Log) (Contents, error) {
	state := log.State()
	history, err := log.HistoryFile(state.Timeline)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Contents{}, ClientError(err)
	}
	upstream := s.settings.Get().Upstream
	report := lineage.Report{
		Lineage:      s.lineageOf(log, state),
		Instance:     s.Instance,
		Name:         upstream.ApplicationName,
		Slot:         upstream.Slot,
		Oldest:       state.Oldest,
		Vouched:      state.Vouched,
		Received:     state.Received,
		KnowsBallots: true,
	}
	report.History.Timeline = state.Timeline // which the file is of, even if the log has forked since
	return Contents{Report: report, HistoryFile: history}, nil
}

// WAL is the log as a proof reads it.
func (l *Log) WAL() lineage.WAL {
	sum := func(ctx context.Context, r wal.Range) (string, error) {
		digest, err := l.Digest(ctx, r.From, r.To)
		return digest.SHA256, err
	}
	return lineage.WAL{Layout: l.Layout(), Digest: sum, Witness: l.Witness}
}

// Witness returns the WAL by which to tell the log's history up to a position from any other.
func (l *Log) Witness(ctx context.Context, before wal.LSN) (wal.Range, error) {
	state := l.State()
	// A reader at the oldest WAL keeps retention from removing any of it meanwhile.
	reader := l.NewReader(buffer.ReaderOptions{Timeline: state.Timeline, Start: state.Oldest, Who: iostat.Console})
	defer reader.Close()
	within := wal.Range{From: l.State().Oldest, To: min(before, state.Received)}
	witness, err := l.Layout().Witness(state.Timeline, within, func(p []byte, at wal.LSN) error {
		return cmp.Or(context.Cause(ctx), reader.Read(p, at))
	})
	if err != nil {
		return wal.Range{}, ClientError(err)
	}
	return witness, nil
}

// Digest sums up a range of WAL, so that two copies can be compared without moving either.
type Digest struct {
	SHA256 string
	// Records is how many whole records lie in the range. It means nothing unless the WAL Parses.
	Records int
	Parses  bool
}

// Digest reads a range of the current timeline, held bytes included. Its errors are worded for a client.
func (l *Log) Digest(ctx context.Context, from, to wal.LSN) (Digest, error) {
	const pieceSize = 64 << 10
	// Records can be found only from a segment's start.
	start := l.Layout().SegmentStart(from)
	timeline := l.History().Timeline
	reader := l.NewReader(buffer.ReaderOptions{Timeline: timeline, Start: start, Who: iostat.Console})
	defer reader.Close()
	if state := l.State(); from > to || from < state.Oldest || to > state.Received {
		return Digest{}, pgserver.Errorf(pgerrcode.NumericValueOutOfRange,
			"%s to %s is not within this proxy's WAL, %s to %s", from, to, state.Oldest, state.Received)
	}

	digest := Digest{Parses: true}
	count := func(record *wal.Record) bool {
		if record.Start >= from {
			digest.Records++
		}
		return true
	}
	sum := sha256.New()
	scanner := wal.NewScanner(l.Layout(), timeline, start)
	scratch := make([]byte, pieceSize)
	for at := start; at < to; at += pieceSize {
		piece := scratch[:min(to-at, pieceSize)]
		if err := cmp.Or(context.Cause(ctx), reader.Read(piece, at)); err != nil {
			return Digest{}, ClientError(err)
		}
		beforeRange := min(max(from, at)-at, wal.LSN(len(piece)))
		sum.Write(piece[beforeRange:])
		if digest.Parses {
			digest.Parses = scanner.Feed(piece, count) == nil
		}
	}
	digest.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return digest, nil
}
