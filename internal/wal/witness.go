package wal

// witnessReach is how much WAL on either side of a record's start a witness
// covers. A record's header has its checksum, which stands for the rest of it.
const witnessReach = 1 << 20

// Range is the WAL from one position up to another. It is empty unless From < To.
type Range struct{ From, To LSN }

// Witness returns the WAL by which to tell this history from another, up to the
// end of a range: the last whole record in it, and some of what precedes that in
// its segment. So it is never the filler after a switch, in which copies of one
// history may differ. It is empty if the range, which begins with a segment, has no whole record.
//
// read fills its buffer from the log, and never crosses a segment.
func (l Layout) Witness(timeline uint32, within Range, read func([]byte, LSN) error) (Range, error) {
	if within.From >= within.To {
		return Range{}, nil
	}
	from := l.SegmentStart(within.To - 1)
	for back := LSN(l.SegmentSize); ; back *= 2 {
		last, err := l.lastRecord(timeline, Range{From: from, To: within.To}, read)
		if err != nil {
			return Range{}, err
		}
		if last != (Range{}) {
			return Range{
				From: max(l.SegmentStart(last.From), last.From-min(last.From, witnessReach)),
				To:   min(last.To, last.From+witnessReach),
			}, nil
		}
		if from <= within.From {
			return Range{}, nil
		}
		from -= min(back, from-within.From)
	}
}

// lastRecord stops at WAL that does not parse.
func (l Layout) lastRecord(timeline uint32, within Range, read func([]byte, LSN) error) (last Range, err error) {
	scanner := NewScanner(l, timeline, within.From)
	block := make([]byte, min(64<<10, l.SegmentSize))
	for at := within.From; at < within.To; at += LSN(len(block)) {
		piece := block[:min(LSN(len(block)), within.To-at)]
		if err := read(piece, at); err != nil {
			return Range{}, err
		}
		invalid := scanner.Feed(piece, func(record *Record) bool {
			last = Range{From: record.Start, To: record.End}
			return true
		})
		if invalid != nil {
			break
		}
	}
	return last, nil
}
