package buffer

import (
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// checksumBacklog is how much WAL may await its checksums. The first commit in each
// segment waits for the mark, and so for that much checksumming.
const checksumBacklog = 4 << 20

// checksummer follows the confirmed, durable part of the log, off the commit path.
// It sums the blocks and tracks record boundaries for the mark. markMu guards it.
type checksummer struct {
	blocks  blockReader
	scanner *wal.Scanner
	warned  bool
}

// wantsMark needs mu.
func (l *Log) wantsMark() bool {
	return l.pos.markHoldsBack() || l.pos.markTarget() > l.sums.End+checksumBacklog
}

// advanceMark stores the mark as far on as it may be.
func (l *Log) advanceMark() error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	next, err := l.nextMark()
	if err != nil || next == l.stored {
		return err
	}
	return l.storeMark(next)
}

// nextMark checksums the WAL that the mark may now pass, and returns the mark
// that describes it. It needs markMu.
func (l *Log) nextMark() (format.Mark, error) {
	l.mu.Lock()
	from, to := l.sums.End, l.pos.markTarget()
	err := l.err
	l.mu.Unlock()
	if err == nil {
		err = l.noteDamage(l.checksummer.blocks.each(from, to, l.checksumBlock))
	}
	if err != nil {
		return format.Mark{}, err
	}
	next := l.stored
	l.mu.Lock()
	defer l.mu.Unlock()
	next.LSN = l.sums.End
	next.Anchor = l.checksummer.scanner.Anchor()
	next.Opening = next.Opening && next.Anchor == l.layout.PageStart(next.Anchor)
	next.Oldest = l.pos.oldest
	next.Sealed = l.sums.Start
	next.Sum = l.sums.Total()
	next.Marked(next.LSN)
	return next, nil
}

func (l *Log) checksumBlock(p []byte, at lsn) error {
	l.addSum(p)
	if err := l.scanPast(&l.checksummer.scanner, p, at, nil); err != nil && !l.checksummer.warned {
		l.checksummer.warned = true
		l.options.Logger.Warn("confirmed WAL does not parse; it is relayed as it is",
			zap.Stringer("near", at), zap.Error(err))
	}
	return nil
}

// addSum needs markMu. It sums outside mu, which the commit path takes.
func (l *Log) addSum(p []byte) {
	block := format.BlockSize(l.layout)
	l.mu.Lock()
	sums := l.sums
	l.mu.Unlock()
	sum := sums.Next(block, p)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sums.Extend(block, len(p), sum)
}

// scanPast feeds a scanner, and replaces one that meets invalid bytes with one
// that starts on the next page. It returns the last such error.
func (l *Log) scanPast(scanner **wal.Scanner, p []byte, at lsn, visit func(*wal.Record) bool) (invalid error) {
	for (*scanner).Pos() < at+lsn(len(p)) {
		if err := (*scanner).Feed(p[(*scanner).Pos()-at:], visit); err != nil {
			nextPage := l.layout.PageStart((*scanner).Pos()) + lsn(l.layout.PageSize)
			*scanner = wal.NewScanner(l.layout, l.History().Timeline, nextPage)
			invalid = err
		}
	}
	return invalid
}

// storeMark needs markMu.
func (l *Log) storeMark(next format.Mark) error {
	sector, err := next.Encode()
	if err != nil {
		return err
	}
	if err := l.writeFile(iostat.Mark, l.markFile, sector, 0); err != nil {
		return l.writeFailed(next.LSN, err)
	}
	if err := l.syncFile(iostat.Mark, l.markFile); err != nil {
		return err
	}
	if l.layout.SegmentStart(next.LSN) > next.Sealed || next.Oldest > l.stored.Oldest {
		signal(l.wantMaintenance)
	}
	l.stored = next
	l.update(func(p *positions) { p.noteMark(next) })
	return nil
}

// amendMark stores the mark with a change.
func (l *Log) amendMark(change func(*format.Mark)) error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	next, err := l.nextMark()
	if err != nil {
		return err
	}
	change(&next)
	next.Marked(next.LSN)
	return l.storeMark(next)
}
