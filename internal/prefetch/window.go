package prefetch

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/wal"
)

// A batch is fetched in the order of the disk, so the larger it is, the more
// neighbours merge, and the longer replay may wait for the page that it needs first.
// So its size follows the lead over replay.
const smallestBatch, largestBatch = 256, 4096

// window is the stretch of WAL beyond replay whose pages have been fetched.
type window struct {
	dataDir
	logger   *zap.Logger
	log      *walReader
	fetcher  fetcher
	recent   recentBlocks
	counters Counters

	// fetches are the batches that replay has not passed, oldest first.
	fetches     []fetch
	blocksAhead int64
	// cachedRun counts the blocks found cached since one was not.
	cachedRun uint64

	batch, refs []wal.BlockRef
	warned      time.Time
}

type fetch struct {
	end    wal.LSN
	blocks int64
}

func newWindow(files dataDir, counters Counters, logger *zap.Logger) *window {
	w := &window{dataDir: files, logger: logger, log: newWALReader(files), counters: counters}
	w.fetcher = fetcher{dataDir: files, counters: &w.counters}
	return w
}

// advance fetches one batch, if there is room, and reports whether another could follow at once.
//
// The distance is a budget of page cache, which the blocks fetched and the WAL
// read beyond replay share. It reads records until the batch is full or the
// budget is spent; what is left of the budget may go to the gaps within reads.
func (w *window) advance(ctx context.Context, replay wal.LSN, settings *config.Prefetch) (more bool) {
	w.follow(replay)
	distance := int64(settings.Distance)
	walAhead := func() int64 { return int64(max(w.log.end(), replay) - replay) }
	room := distance - w.blocksAhead*w.blockSize
	// Waiting until a quarter of the distance is free keeps batches large.
	if room-walAhead() < distance/4 {
		return false
	}
	now := time.Now()
	size := int(min(max(smallestBatch, w.blocksAhead/2), largestBatch))
	w.batch = w.batch[:0]
	used := func() int64 { return int64(len(w.batch))*w.blockSize + walAhead() }
	more, err := w.log.read(replay+wal.LSN(room), func(record *wal.Record) bool {
		if record.End > replay {
			w.note(record, now)
		}
		return len(w.batch) < size && used() < room
	})
	w.warn(err)

	before := w.counters
	w.fetcher.concurrency = settings.Concurrency
	w.fetcher.spare = (room - used()) / w.blockSize
	w.warn(w.fetcher.fetch(ctx, w.batch))
	if blocks := int64(w.counters.ReadBytes-before.ReadBytes) / w.blockSize; blocks > 0 {
		w.fetches = append(w.fetches, fetch{w.log.end(), blocks})
		w.blocksAhead += blocks
		w.cachedRun = 0
	} else {
		w.cachedRun += w.counters.Skipped.Cached - before.Skipped.Cached
	}
	return more && !w.allCached()
}

// allCached reports that misses are so rare that a sample now and then will do.
func (w *window) allCached() bool { return w.cachedRun >= 2048 }

// finishReads waits for the reads in flight, and closes their files.
func (w *window) finishReads() { w.fetcher.waitUntilInFlight(0) }

// follow drops what replay has passed, and jumps to replay if that is ahead or has another future.
func (w *window) follow(replay wal.LSN) {
	forked, err := w.log.forked()
	w.warn(err)
	for len(w.fetches) > 0 && (forked || w.fetches[0].end <= replay) {
		w.blocksAhead -= w.fetches[0].blocks
		w.fetches = w.fetches[1:]
	}
	if end := w.log.end(); forked || end < w.layout.PageStart(replay) {
		if !forked && end != 0 {
			w.counters.Overtaken++
		}
		w.log.seek(replay)
	}
}

// note adds to the batch the blocks that replay will have to read for a record.
func (w *window) note(record *wal.Record, now time.Time) {
	var err error
	w.refs, err = record.AppendBlocks(w.refs[:0], w.version)
	w.warn(err)
	skipped := &w.counters.Skipped
	for _, ref := range w.refs {
		// A page that replay makes is in its buffers for the records that follow, so it counts as recent too.
		switch recent := w.recent.touch(ref, now); {
		case ref.Restored:
			skipped.Image++
		case ref.Initialised:
			skipped.Initialised++
		case recent:
			skipped.Recent++
		default:
			w.batch = append(w.batch, ref)
		}
	}
}

// warn logs an unexpected error, once a minute at most.
func (w *window) warn(err error) {
	if err != nil && time.Since(w.warned) > time.Minute {
		w.warned = time.Now()
		w.logger.Warn("some pages cannot be prefetched", zap.Error(err))
	}
}
