package buffer

import (
	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/wal"
)

// positions is the log's state machine. It does no I/O: the caller reports each
// step once the disk has taken it. At all times
//
//	oldest ≤ mark ≤ min(confirmed, durable), and confirmed, durable ≤ received.
type positions struct {
	layout wal.Layout

	oldest, mark, confirmed, durable, received lsn
	// anchor is where recovery would start to scan for the stored mark.
	anchor lsn
	// forkedAt is where the log's timeline begins.
	forkedAt lsn
	// recovered ends the tail found at start, any of which may have been acknowledged.
	recovered lsn
	// recoveredFlushed is set if none of that tail came early.
	recoveredFlushed bool
	// ahead ends the early bytes that may have been acknowledged since the start.
	ahead lsn
	// flushing is where durable will be once the flushes in flight succeed.
	flushing lsn
	// epoch counts the times that bytes left the log. Work begun in an earlier one is void.
	epoch uint64

	// The rest is as the stored mark has it.
	Standing
	// released is the end of the held tail that a handover let out, or zero.
	released    lsn
	onlyFlushed bool
	rewinds     uint32

	confirmedBytes, earlyBytes, retractedBytes, retractions uint64
}

// flushTicket is a flush in flight.
type flushTicket struct {
	from, to lsn
	epoch    uint64
}

// restart sets the positions after recovery has made everything up to end durable.
func (p *positions) restart(m format.Mark, history wal.History, end lsn) {
	p.noteMark(m)
	p.forkedAt = history.Begins()
	p.oldest = m.Oldest
	p.confirmed = m.LSN
	p.received = end
	p.durable = end
	p.flushing = end
	p.recovered = end
	p.recoveredFlushed = m.OnlyFlushed
	p.ahead = 0
	p.epoch++
}

// noteMark records a mark that is durable.
func (p *positions) noteMark(m format.Mark) {
	p.mark = m.LSN
	p.anchor = m.Anchor
	p.Standing = m.Standing
	p.released = m.Released
	p.onlyFlushed = m.OnlyFlushed
	p.rewinds = m.Rewinds
}

// confirm records that the upstream has flushed the bytes held up to end, of
// which early were here before it said so.
func (p *positions) confirm(end lsn, early uint64) {
	if end > p.confirmed {
		p.confirmedBytes += uint64(end - p.confirmed)
		p.earlyBytes += early
		p.confirmed = end
	}
}

// retract drops the held tail from a position on.
func (p *positions) retract(at lsn) {
	p.retractedBytes += uint64(p.received - at)
	p.retractions++
	p.received = at
	p.durable = min(p.durable, at)
	p.recovered = min(p.recovered, at)
	p.ahead = min(p.ahead, at)
	p.flushing = p.durable
	p.epoch++
}

func (p *positions) wantsFlush() bool { return p.flushing < p.received }

// beginFlush covers everything not yet durable, so flushes may end in any order.
func (p *positions) beginFlush() flushTicket {
	p.flushing = p.received
	return flushTicket{p.durable, p.received, p.epoch}
}

// finishFlush ignores a flush that began before a retraction: it covered bytes
// that have since been replaced.
func (p *positions) finishFlush(t flushTicket) {
	if t.epoch == p.epoch {
		p.durable = max(p.durable, t.to)
	}
}

// markTarget is how far the mark may go. It becomes the confirmed position
// after a crash, so it is also a place where a standby's stream may pause.
func (p *positions) markTarget() lsn {
	if p.durable < p.confirmed {
		return max(p.mark, p.layout.PageStart(p.durable))
	}
	return p.confirmed
}

// acknowledgeable is the highest flush position that may be reported without acknowledging ahead.
func (p *positions) acknowledgeable() lsn { return min(p.confirmed, p.durable, p.acknowledgeLimit()) }

// acknowledgeLimit bounds every acknowledgement by the mark. The primary may
// recycle every segment before the one that holds the position, and streaming
// resumes in the mark's segment, so it must not leave that segment.
func (p *positions) acknowledgeLimit() lsn {
	limit := p.layout.NextSegment(p.mark) - 1
	// No record starts where a page does. While the mark knows of none, as in a
	// new log or in WAL that does not parse, recovery may keep nothing beyond it.
	if p.anchor == p.layout.PageStart(p.anchor) {
		limit = p.mark
	}
	// After a crash, only confirmed WAL tells this timeline from a twin: another promotion at the same position.
	if p.mark <= p.forkedAt {
		limit = p.mark
	}
	return limit
}

// markHoldsBack reports that an acknowledgement is waiting for the mark.
func (p *positions) markHoldsBack() bool {
	safe := min(p.confirmed, p.durable)
	return p.acknowledgeable() < safe || (p.CatchUp != 0 && p.CatchUp <= safe)
}

// vouched is the end of all that may ever have been acknowledged, before a restart or since.
func (p *positions) vouched() lsn { return max(p.confirmed, p.recovered, p.ahead) }
