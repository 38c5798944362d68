package buffer

import (
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// surveyBacklog is how much WAL may await the survey. The first commit in each
// segment waits for the mark, and so for that much checksumming.
const surveyBacklog = 4 << 20

// survey follows the confirmed, durable part of the log, off the commit path.
// It sums the blocks and tracks record boundaries for the mark.
type survey struct {
	source  source
	scanner *wal.Scanner
	warned  bool
}

// wantsMark needs mu.
func (l *Log) wantsMark() bool {
	return l.pos.markHoldsBack() || l.pos.markTarget() > l.sums.end+surveyBacklog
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

// nextMark needs markMu.
func (l *Log) nextMark() (mark, error) {
	l.mu.Lock()
	from, to, err := l.sums.end, l.pos.markTarget(), l.err
	l.mu.Unlock()
	if err == nil {
		err = l.noteDamage(l.survey.source.each(from, to, l.surveyBlock))
	}
	if err != nil {
		return mark{}, err
	}
	next := l.stored
	l.mu.Lock()
	defer l.mu.Unlock()
	next.LSN, next.Anchor = l.sums.end, l.survey.scanner.Anchor()
	next.Opening = next.Opening && next.Anchor == l.layout.PageStart(next.Anchor)
	next.Oldest, next.Sealed, next.Sum = l.pos.oldest, l.sums.start, l.sums.total()
	return next, nil
}

func (l *Log) surveyBlock(p []byte, at lsn) error {
	l.addSum(p)
	if err := l.scanPast(&l.survey.scanner, p, at, nil); err != nil && !l.survey.warned {
		l.survey.warned = true
		l.options.Logger.Warn("confirmed WAL does not parse; it is relayed as it is", zap.Stringer("near", at), zap.Error(err))
	}
	return nil
}

// addSum needs markMu. It sums outside mu, which the commit path takes.
func (l *Log) addSum(p []byte) {
	block := blockSize(l.layout)
	l.mu.Lock()
	sums := l.sums
	l.mu.Unlock()
	sum := sums.next(block, p)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sums.extend(block, len(p), sum)
}

// scanPast feeds a scanner, and replaces one that meets invalid bytes with one
// that starts on the next page. It returns the last such error.
func (l *Log) scanPast(scanner **wal.Scanner, p []byte, at lsn, visit func(*wal.Record) bool) (invalid error) {
	for (*scanner).Pos() < at+lsn(len(p)) {
		if err := (*scanner).Feed(p[(*scanner).Pos()-at:], visit); err != nil {
			nextPage := l.layout.PageStart((*scanner).Pos()) + lsn(l.layout.PageSize)
			*scanner, invalid = wal.NewScanner(l.layout, l.History().Timeline, nextPage), err
		}
	}
	return invalid
}

// storeMark needs markMu.
func (l *Log) storeMark(next mark) error {
	sector, err := disk.EncodeRecord(next, sectorSize)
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
		signal(l.wantTend)
	}
	l.stored = next
	l.update(func(p *positions) {
		p.mark, p.anchor = next.LSN, next.Anchor
		p.fence = fence{next.NewestTimeline, next.FencedTimeline, next.Released}
	})
	return nil
}

// amendMark stores the mark with a change.
func (l *Log) amendMark(change func(*mark)) error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	next, err := l.nextMark()
	if err != nil {
		return err
	}
	change(&next)
	return l.storeMark(next)
}
