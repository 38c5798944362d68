package wal

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Fork says where an ancestor timeline ended.
type Fork struct {
	Timeline uint32
	At       LSN
}

// History is a timeline and its ancestors, oldest first.
type History struct {
	Timeline uint32
	Forks    []Fork
}

// HistoryName is the name of a timeline's history file.
func HistoryName(timeline uint32) string { return fmt.Sprintf("%08X.history", timeline) }

// ParseHistoryName is the inverse of HistoryName.
func ParseHistoryName(name string) (timeline uint32, ok bool) {
	digits, found := strings.CutSuffix(name, ".history")
	if !found || len(digits) != 8 || !isUpperHex(digits) {
		return 0, false
	}
	return hexField(digits), true
}

// ParseHistory reads the content of a timeline's history file. A timeline
// without one, such as the first, has empty content.
func ParseHistory(timeline uint32, content []byte) (History, error) {
	history := History{Timeline: timeline}
	var last Fork
	for line := range strings.Lines(string(content)) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		}
		parent, err := strconv.ParseUint(fields[0], 10, 32)
		if err != nil || len(fields) < 2 {
			return History{}, fmt.Errorf("%s: %.60q is not a timeline and a switch point", HistoryName(timeline), line)
		}
		at, err := ParseLSN(fields[1])
		if err != nil {
			return History{}, fmt.Errorf("%s: %w", HistoryName(timeline), err)
		}
		if uint32(parent) <= last.Timeline || uint32(parent) >= timeline {
			return History{}, fmt.Errorf("%s: timeline %d is out of order", HistoryName(timeline), parent)
		}
		last = Fork{uint32(parent), at}
		history.Forks = append(history.Forks, last)
	}
	return history, nil
}

// End says where an ancestor ended and which timeline followed it. It reports
// false for the current timeline and for one outside the history.
func (h History) End(timeline uint32) (at LSN, next uint32, ok bool) {
	i := h.index(timeline)
	if i < 0 {
		return 0, 0, false
	}
	if i+1 < len(h.Forks) {
		return h.Forks[i].At, h.Forks[i+1].Timeline, true
	}
	return h.Forks[i].At, h.Timeline, true
}

func (h History) index(timeline uint32) int {
	return slices.IndexFunc(h.Forks, func(f Fork) bool { return f.Timeline == timeline })
}

// Shared is the position up to which an ancestor's WAL is part of the current
// timeline. That is its End, unless recovery to an earlier point forked again
// below it.
func (h History) Shared(timeline uint32) (at LSN, ok bool) {
	i := h.index(timeline)
	if i < 0 {
		return 0, false
	}
	at = h.Forks[i].At
	for _, later := range h.Forks[i:] {
		at = min(at, later.At)
	}
	return at, true
}

// TimelineAt is the timeline that wrote the byte at a position.
func (h History) TimelineAt(at LSN) uint32 {
	timeline := h.Timeline
	for i := len(h.Forks) - 1; i >= 0 && at < h.Forks[i].At; i-- {
		timeline = h.Forks[i].Timeline
	}
	return timeline
}

// Continues reports whether h is earlier or descends from it. Numbers alone do
// not tell: two promotions can pick the same one.
func (h History) Continues(earlier History) bool {
	n := len(earlier.Forks)
	if len(h.Forks) < n || !slices.Equal(h.Forks[:n], earlier.Forks) {
		return false
	}
	if len(h.Forks) == n {
		return h.Timeline == earlier.Timeline
	}
	return h.Forks[n].Timeline == earlier.Timeline
}

// Begins is the position at which the timeline forked, or zero for a first one.
func (h History) Begins() LSN {
	if len(h.Forks) == 0 {
		return 0
	}
	return h.Forks[len(h.Forks)-1].At
}

// ForksSince counts the promotions that lead from an ancestor to this timeline. It is zero for any other timeline.
func (h History) ForksSince(ancestor uint32) int {
	first := slices.IndexFunc(h.Forks, func(fork Fork) bool { return fork.Timeline == ancestor })
	if first < 0 {
		return 0
	}
	return len(h.Forks) - first
}

// Parting is the position up to which two histories say that they are one. It
// reports false if they never part. The WAL may yet show that they parted earlier.
func (h History) Parting(other History) (at LSN, parted bool) {
	common := 0
	for common < min(len(h.Forks), len(other.Forks)) && h.Forks[common] == other.Forks[common] {
		common++
	}
	later := slices.Concat(h.Forks[common:], other.Forks[common:])
	if h.timelineAfter(common) != other.timelineAfter(common) {
		if common == 0 { // they name no ancestor in common
			return 0, true
		}
		later = append(later, h.Forks[common-1])
	}
	if len(later) == 0 {
		return 0, false
	}
	return slices.MinFunc(later, func(a, b Fork) int { return cmp.Compare(a.At, b.At) }).At, true
}

// timelineAfter is the timeline that follows so many forks.
func (h History) timelineAfter(forks int) uint32 {
	if forks < len(h.Forks) {
		return h.Forks[forks].Timeline
	}
	return h.Timeline
}

// SegmentFile names the file that holds at. A new timeline's first segment
// repeats its parent's part, so the newest timeline in a segment has all of it.
func (h History) SegmentFile(layout Layout, at LSN) string {
	return layout.SegmentName(h.TimelineAt(layout.NextSegment(at)-1), at)
}
