package buffer

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// errStop ends a walk over the log early.
var errStop = errors.New("stop")

var blockPool = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// source reads the log for one goroutine: from the ring if it can, else from
// files, checked against their sums. Its caller reads only below received.
type source struct {
	log *Log
	who iostat.Who

	name string
	file disk.File
	sums []uint32 // the open file's, once it is sealed

	memoryBytes, fileBytes atomic.Uint64
}

func (s *source) close() {
	if s.file != nil {
		s.file.Close()
	}
	s.name, s.file, s.sums = "", nil, nil
}

// read fills p.
func (s *source) read(p []byte, at lsn) error {
	for len(p) > 0 {
		var n int
		if s.log.ring.view(at, len(p), func(held []byte, _ *chunk, _ int64) { n = copy(p, held) }) {
			s.countMemory(n)
		} else {
			block := blockSize(s.log.layout)
			n = min(len(p), int(block-at%block))
			if err := s.readBlock(p[:n], at); err != nil {
				return err
			}
			s.fileBytes.Add(uint64(n))
		}
		p, at = p[n:], at+lsn(n)
	}
	return nil
}

// countMemory also lets go of the file: held open, a pruned segment would keep its disk space.
func (s *source) countMemory(n int) {
	s.close()
	s.memoryBytes.Add(uint64(n))
	s.log.options.IO.Add(s.who, iostat.MemoryRead, n, 0)
}

// each calls use for the bytes from..to, in pieces that lie within one block.
func (s *source) each(from, to lsn, use func(p []byte, at lsn) error) error {
	scratch := blockPool.Get().(*[64 << 10]byte)
	defer blockPool.Put(scratch)
	block := blockSize(s.log.layout)
	for at := from; at < to; {
		p := scratch[:min(to-at, block-at%block)]
		if err := s.read(p, at); err != nil {
			return err
		}
		if err := use(p, at); err != nil {
			return err
		}
		at += lsn(len(p))
	}
	return nil
}

// readBlock fills p from within one block of a file.
func (s *source) readBlock(p []byte, at lsn) error {
	start := at - at%blockSize(s.log.layout)
	sum, summed, err := s.open(start)
	if err != nil {
		return err
	}
	if summed == 0 { // written moments ago, and not yet surveyed
		return s.readFile(p, at)
	}
	whole := p
	inPlace := at == start && len(p) >= summed
	if !inPlace {
		scratch := blockPool.Get().(*[64 << 10]byte)
		defer blockPool.Put(scratch)
		whole = scratch[:max(summed, int(at-start)+len(p))]
	}
	if err := s.readFile(whole, start); err != nil {
		return err
	}
	if disk.Checksum(0, whole[:summed]) != sum {
		err := disk.Damaged(s.log.fs, s.name, "the block at %s fails its checksum", start)
		s.close() // an operator may put a good copy in its place
		return err
	}
	if !inPlace {
		copy(p, whole[at-start:])
	}
	return nil
}

func (s *source) readFile(p []byte, at lsn) error {
	timer := s.log.options.IO.Start(s.who, iostat.FileRead)
	_, err := s.file.ReadAt(p, s.log.layout.Offset(at))
	timer.Stop(len(p))
	if errors.Is(err, io.EOF) {
		err = disk.Damaged(s.log.fs, s.name, "it is truncated")
		s.close()
	}
	return err
}

// open readies the file of a block, and returns the sum of the block's first summed bytes.
func (s *source) open(start lsn) (sum uint32, summed int, err error) {
	l, block := s.log, blockSize(s.log.layout)
	l.mu.Lock()
	history, sealed := l.history, start < l.sums.start
	if !sealed && start < l.sums.end {
		sum, summed = l.sums.list[(start-l.sums.start)/block], int(min(block, l.sums.end-start))
	}
	l.mu.Unlock()

	name := history.SegmentFile(l.layout, start)
	if path := walDir + "/" + name; s.name != path && s.name != path+wal.PartialSuffix {
		s.close()
		if s.file, s.name, err = openSegmentFile(l.fs, path, disk.Read); err != nil {
			return 0, 0, err
		}
	}
	if !sealed {
		return sum, summed, nil
	}
	if s.sums == nil {
		if s.sums, err = readSums(l.fs, l.layout, name); err != nil {
			return 0, 0, err
		}
	}
	return s.sums[l.layout.Offset(start)/int64(block)], int(block), nil
}

// openSegmentFile tries the two names in the order in which sealing gives them.
func openSegmentFile(fsys disk.FS, path string, mode disk.Mode) (disk.File, string, error) {
	name := path + wal.PartialSuffix
	file, err := fsys.Open(name, mode)
	if errors.Is(err, fs.ErrNotExist) {
		name = path
		file, err = disk.OpenRequired(fsys, name, mode)
	}
	if err != nil {
		return nil, "", err
	}
	return file, name, nil
}

func readSums(fsys disk.FS, layout wal.Layout, segment string) ([]uint32, error) {
	var sums []uint32
	name := sumsDir + "/" + segment
	if err := disk.ReadRecord(fsys, name, &sums); err != nil {
		return nil, err
	}
	if lsn(len(sums))*blockSize(layout) != lsn(layout.SegmentSize) {
		return nil, disk.Damaged(fsys, name, "it lists %d blocks", len(sums))
	}
	return sums, nil
}

// noteDamage remembers and logs damage the first time that it is met, and returns err.
func (l *Log) noteDamage(err error) error {
	var damage *disk.DamageError
	if !errors.As(err, &damage) {
		return err
	}
	l.mu.Lock()
	_, known := l.damage[damage.Path]
	l.damage[damage.Path] = damage.Error()
	l.mu.Unlock()
	if !known {
		l.options.Logger.Error("a stored file is damaged and will not be served", zap.Error(err))
	}
	return err
}

// Damage describes each damaged file met since the log was opened.
func (l *Log) Damage() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Values(l.damage))
}
