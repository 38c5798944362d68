package prefetch

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// widestGap is how many unwanted blocks a read spans to reach the next wanted one. Wider gained nothing.
	widestGap = 1
	// longestRead is in bytes. The kernel cuts a longer hint down to the device's limits, which are seldom lower.
	longestRead = 128 << 10
)

// fetcher reads batches into the page cache. It keeps a file open only while
// reading it, so a dropped relation's space is freed and a new file is never missed.
type fetcher struct {
	dataDir
	counters    *Counters
	concurrency int
	// spare is how many blocks the gaps may add to the batch.
	spare int64

	readQueue
	resident []byte
}

// fetch returns an error that a busy standby cannot account for, if it met one.
func (f *fetcher) fetch(ctx context.Context, batch []wal.BlockRef) (unexpected error) {
	slices.SortFunc(batch, inDiskOrder)
	var blocks []int64
	for len(batch) > 0 && ctx.Err() == nil {
		first := batch[0]
		blocks = blocks[:0]
		for ; len(batch) > 0 && f.sameFile(first, batch[0]); batch = batch[1:] {
			blocks = append(blocks, int64(batch[0].Block)%f.blocksPerFile)
		}
		wanted := len(blocks)
		blocks = slices.Compact(blocks)
		f.counters.Skipped.Recent += uint64(wanted - len(blocks))
		err := f.fetchFile(ctx, f.path(first), blocks)
		if errors.Is(err, fs.ErrNotExist) { // dropped, or not yet made
			f.counters.Skipped.Missing += uint64(len(blocks))
		} else if err != nil {
			f.counters.Skipped.Failed += uint64(len(blocks))
			unexpected = err
		}
	}
	return unexpected
}

func inDiskOrder(a, b wal.BlockRef) int {
	if a.Relation == b.Relation && a.Fork == b.Fork {
		return cmp.Compare(a.Block, b.Block)
	}
	return cmp.Or(
		cmp.Compare(a.Tablespace, b.Tablespace),
		cmp.Compare(a.Database, b.Database),
		cmp.Compare(a.Node, b.Node),
		cmp.Compare(a.Fork, b.Fork),
	)
}

// fetchFile starts the reads for some of a file's blocks, which are in order.
func (f *fetcher) fetchFile(ctx context.Context, path string, blocks []int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.closeWhenRead(file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	present, _ := slices.BinarySearch(blocks, info.Size()/f.blockSize)
	f.counters.Skipped.Missing += uint64(len(blocks) - present) // truncated, or not yet extended
	fd := int(file.Fd())
	blocks = f.uncached(fd, blocks[:present])
	f.counters.Skipped.Cached += uint64(present - len(blocks))

	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // or waiting for a read could start the kernel's own read-ahead
	for len(blocks) > 0 && ctx.Err() == nil {
		n := neighbours(blocks, widestGap, longestRead/f.blockSize, f.spare)
		span := blocks[n-1] - blocks[0] + 1
		if len(f.inFlight) >= f.concurrency {
			f.waitUntilInFlight(f.concurrency * 3 / 4)
		}
		f.start(file, blocks[0]*f.blockSize, span*f.blockSize)
		f.spare -= span - int64(n)
		f.counters.Fetched += uint64(n)
		f.counters.Reads++
		f.counters.ReadBytes += uint64(span * f.blockSize)
		blocks = blocks[n:]
	}
	return nil
}

// neighbours returns how many of the first blocks make one read: of at most
// longest blocks, with no gap wider than widest, and gaps of at most spare in all.
func neighbours(blocks []int64, widest, longest, spare int64) int {
	n := 1
	for ; n < len(blocks); n++ {
		span := blocks[n] - blocks[0] + 1
		if blocks[n]-blocks[n-1]-1 > widest || span > longest || span-int64(n+1) > max(spare, 0) {
			break
		}
	}
	return n
}
