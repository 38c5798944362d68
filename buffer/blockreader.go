package buffer

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// errStop ends a walk over the log early.
var errStop = errors.New("stop")

var blockPool = sync.Pool{New: func() any { return new([format.MaxBlockSize]byte) }}

// blockReader reads the log for one goroutine: from the ring if it can, else from
// files, checked against their sums. Its caller reads only below received.
type blockReader struct {
	log *Log
	who iostat.Who

	path string // of file
	file disk.File
	sums []uint32 // the open file's, once it is sealed

	memoryBytes, fileBytes atomic.Uint64
}

func (b *blockReader) close() {
	if b.file != nil {
		b.file.Close()
	}
	b.path = ""
	b.file = nil
	b.sums = nil
}

// read fills p.
func (b *blockReader) read(p []byte, at lsn) error {
	for len(p) > 0 {
		var n int
		if b.log.ring.view(at, len(p), func(view []byte, _ *chunk, _ int64) { n = copy(p, view) }) {
			b.countMemory(n)
		} else {
			block := format.BlockSize(b.log.layout)
			n = min(len(p), int(block-at%block))
			if err := b.readBlock(p[:n], at); err != nil {
				return err
			}
			b.fileBytes.Add(uint64(n))
		}
		p = p[n:]
		at += lsn(n)
	}
	return nil
}

// countMemory also lets go of the file: left open, a pruned segment would keep its disk space.
func (b *blockReader) countMemory(n int) {
	b.close()
	b.memoryBytes.Add(uint64(n))
	b.log.options.IO.Add(b.who, iostat.MemoryRead, n, 0)
}

// each calls use for the bytes from..to, in pieces that lie within one block.
func (b *blockReader) each(from, to lsn, use func(p []byte, at lsn) error) error {
	scratch := blockPool.Get().(*[format.MaxBlockSize]byte)
	defer blockPool.Put(scratch)
	block := format.BlockSize(b.log.layout)
	for at := from; at < to; {
		p := scratch[:min(to-at, block-at%block)]
		if err := b.read(p, at); err != nil {
			return err
		}
		if err := use(p, at); err != nil {
			return err
		}
		at += lsn(len(p))
	}
	return nil
}

// readBlock fills p from within one block of a file. To check any of a block it
// must read all that its sum covers, which goes to a scratch buffer unless p has room.
func (b *blockReader) readBlock(p []byte, at lsn) error {
	start := at - at%format.BlockSize(b.log.layout)
	sum, summed, err := b.open(start)
	if err != nil {
		return err
	}
	if summed == 0 { // written moments ago, and not yet summed
		return b.readFile(p, at)
	}
	whole := p
	inPlace := at == start && len(p) >= summed
	if !inPlace {
		scratch := blockPool.Get().(*[format.MaxBlockSize]byte)
		defer blockPool.Put(scratch)
		whole = scratch[:max(summed, int(at-start)+len(p))]
	}
	if err := b.readFile(whole, start); err != nil {
		return err
	}
	if disk.Checksum(0, whole[:summed]) != sum {
		err := disk.Damaged(b.log.fs, b.path, "the block at %s fails its checksum", start)
		b.close() // an operator may put a good copy in its place
		return err
	}
	if !inPlace {
		copy(p, whole[at-start:])
	}
	return nil
}

func (b *blockReader) readFile(p []byte, at lsn) error {
	timer := b.log.options.IO.Start(b.who, iostat.FileRead)
	_, err := b.file.ReadAt(p, b.log.layout.Offset(at))
	timer.Stop(len(p))
	if errors.Is(err, io.EOF) {
		err = disk.Damaged(b.log.fs, b.path, "it is truncated")
		b.close()
	}
	return err
}

// open readies the file of a block, and returns the sum of the block's first summed bytes.
func (b *blockReader) open(start lsn) (sum uint32, summed int, err error) {
	l := b.log
	block := format.BlockSize(l.layout)
	l.mu.Lock()
	history := l.history
	sealed := start < l.sums.Start
	if !sealed && start < l.sums.End {
		sum = l.sums.List[(start-l.sums.Start)/block]
		summed = int(min(block, l.sums.End-start))
	}
	l.mu.Unlock()

	name := history.SegmentFile(l.layout, start)
	if path := format.WALPath(name); b.path != path && b.path != path+wal.PartialSuffix {
		b.close()
		b.file, b.path, err = format.OpenSegment(l.fs, name)
		if err != nil {
			return 0, 0, err
		}
	}
	if !sealed {
		return sum, summed, nil
	}
	if b.sums == nil {
		b.sums, err = format.ReadSums(l.fs, l.layout, name)
		if err != nil {
			return 0, 0, err
		}
	}
	return b.sums[l.layout.Offset(start)/int64(block)], int(block), nil
}
