package archive

import (
	"time"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// progress is how far one destination has been filled. It does no I/O, and its methods return a changed copy.
type progress struct {
	Destination string `json:"destination"`
	SystemID    uint64 `json:"system_id,string"`
	// Next is the first segment still to go, in the history of Timeline. Both are zero at first.
	Timeline uint32 `json:"timeline"`
	Next     lsn    `json:"next"`
	// Rewinds is the log's. After another, Timeline's number may mean a rival branch.
	Rewinds uint32 `json:"rewinds,omitempty"`
	// The newest timelines whose history file, and whose last part, have gone.
	History  uint32 `json:"history"`
	LastPart uint32 `json:"last_part"`
	Gaps     gaps   `json:"gaps"`
	// Began is where the WAL begins that this archiver answers for, and Continuity what it
	// knows of the archive before there. Both are zero if an earlier release began.
	Began      lsn    `json:"began,omitempty"`
	Continuity string `json:"continuity,omitempty"`
	// Start is the segment of the archive.start_lsn that has been applied.
	Start lsn `json:"start,omitempty"`
}

// view is the log at one moment.
type view struct {
	layout               wal.Layout
	history              wal.History
	oldest, sealed, mark lsn
	rewinds              uint32
	// start is the segment of archive.start_lsn.
	start lsn
}

// job is a file that is due.
type job struct {
	name string
	// The timeline whose history file or last part it is, or zero for a segment.
	timeline uint32
	from, to lsn
}

// needed is the oldest WAL that may still have to go. After a fork below Next,
// the new timeline's segments are due from the fork on.
func (p progress) needed(layout wal.Layout, history wal.History) lsn {
	if p.Timeline == history.Timeline {
		return p.Next
	}
	shared, _ := history.Shared(p.Timeline) // zero, if it is no ancestor
	return min(p.Next, layout.SegmentStart(shared))
}

// follow brings progress in line with the log, and records WAL that has left it unarchived.
func (p progress) follow(v view, now time.Time) progress {
	_, isAncestor := v.history.Shared(p.Timeline)
	isOtherBranch := p.Rewinds != v.rewinds || (p.Timeline != v.history.Timeline && !isAncestor)
	if p.SystemID != v.layout.SystemID || isOtherBranch {
		// Nothing stored says anything about this log.
		p = progress{
			Destination: p.Destination,
			SystemID:    v.layout.SystemID,
			Timeline:    v.history.Timeline,
			Next:        v.oldest,
			Began:       v.oldest,
			Continuity:  status.ContinuityChecking,
			Rewinds:     v.rewinds,
			Gaps:        p.Gaps.inState(status.GapFinal, func(status.ArchiveGap) bool { return true }),
		}
	}
	p.Next = p.needed(v.layout, v.history) // while p still has its old timeline
	p.Timeline = v.history.Timeline
	if p.awaitsStart(v) {
		return p
	}
	if v.start != p.Start {
		p = p.startAt(v.start, now)
	}
	if p.Next < v.oldest {
		p.Gaps = p.Gaps.with(newGap(p.Next, v.oldest, status.GapOpen, now))
		p.Next = v.oldest
	}
	return p
}

// awaitsStart reports a new archive.start_lsn that the log has yet to reach.
// Until it does nothing is archived or let go, since that may be a mistake.
func (p progress) awaitsStart(v view) bool {
	return v.start != p.Start && v.start > v.layout.NextSegment(v.sealed)
}

// isOfSameLog reports that what was found out under p still holds for other.
func (p progress) isOfSameLog(other progress) bool {
	return p.SystemID == other.SystemID && p.Rewinds == other.Rewinds
}

// due lists up to limit files, in PostgreSQL's order. A history file goes first
// and alone: if another promotion has taken its number, no segment may follow.
func (p progress) due(v view, limit int) (jobs []job) {
	if p.awaitsStart(v) {
		return nil
	}
	if next := max(p.History, 1) + 1; next <= v.history.Timeline {
		return []job{{name: wal.HistoryName(next), timeline: next}}
	}
	parts := p.lastParts(v)
	for at := p.Next; len(jobs) < limit; {
		switch {
		case len(parts) > 0 && parts[0].from == at && parts[0].to <= v.mark:
			jobs = append(jobs, parts[0])
			parts = parts[1:]
		case at < v.sealed:
			next := v.layout.NextSegment(at)
			jobs = append(jobs, job{name: v.history.SegmentFile(v.layout, at), from: at, to: next})
			at = next
		default:
			return jobs
		}
	}
	return jobs
}

// lastParts lists the unfinished segments of ended timelines that are still to go.
func (p progress) lastParts(v view) (parts []job) {
	for _, fork := range v.history.Forks {
		end, _ := v.history.Shared(fork.Timeline)
		start := v.layout.SegmentStart(end)
		stillToGo := fork.Timeline > p.LastPart && start >= p.Next
		if stillToGo && end > start && v.history.TimelineAt(end-1) == fork.Timeline {
			name := v.layout.SegmentName(fork.Timeline, start) + wal.PartialSuffix
			parts = append(parts, job{name: name, timeline: fork.Timeline, from: start, to: end})
		}
	}
	return parts
}

// done counts a file as archived. A segment that a fork has replaced meanwhile counts for nothing.
func (p progress) done(v view, j job) progress {
	switch {
	case isHistory(j.name):
		p.History = max(p.History, j.timeline)
	case j.timeline != 0:
		p.LastPart = max(p.LastPart, j.timeline)
	case j.from == p.Next && j.name == v.history.SegmentFile(v.layout, j.from):
		p.Next = j.to
	}
	return p
}
