package quorum

import "container/heap"

// A ranking keeps the highest few of some keys apart from the rest, as they change.
type ranking struct {
	size int
	// top has the highest size of them with its lowest first, and rest has its highest first.
	top, rest entries
}

// An entry is one standby's place in one ranking.
type entry struct {
	key   uint64
	seat  *seat
	in    *entries // or nil
	index int
}

func newRanking(size int) *ranking { return &ranking{size: size, rest: entries{highestFirst: true}} }

// set adds an entry or moves it. It returns the entries that came into the top and left it, or nils.
func (r *ranking) set(e *entry, key uint64) (entered, left *entry) {
	switch {
	case e.in == nil:
		e.key = key
		heap.Push(&r.rest, e)
	case e.key != key:
		e.key = key
		heap.Fix(e.in, e.index)
	}
	return r.balance()
}

// remove returns the entry that took its place in the top, or nil.
func (r *ranking) remove(e *entry) (entered *entry) {
	if e.in != nil {
		heap.Remove(e.in, e.index)
	}
	entered, _ = r.balance()
	return entered
}

// balance follows a change of one entry, so no more than one belongs on the other side.
func (r *ranking) balance() (entered, left *entry) {
	hasRoom := r.top.Len() < r.size
	if r.rest.Len() == 0 || (!hasRoom && r.rest.list[0].key <= r.top.list[0].key) {
		return nil, nil
	}
	entered = heap.Pop(&r.rest).(*entry)
	if !hasRoom {
		left = heap.Pop(&r.top).(*entry)
		heap.Push(&r.rest, left)
	}
	heap.Push(&r.top, entered)
	return entered, left
}

func (r *ranking) isInTop(e *entry) bool { return e.in == &r.top }

// last returns the lowest key of the top, which must not be empty.
func (r *ranking) last() uint64 { return r.top.list[0].key }

// entries is a heap.Interface.
type entries struct {
	list         []*entry
	highestFirst bool
}

func (h *entries) Len() int { return len(h.list) }

func (h *entries) Less(i, j int) bool {
	if h.highestFirst {
		return h.list[i].key > h.list[j].key
	}
	return h.list[i].key < h.list[j].key
}

func (h *entries) Swap(i, j int) {
	h.list[i], h.list[j] = h.list[j], h.list[i]
	h.list[i].index = i
	h.list[j].index = j
}

func (h *entries) Push(value any) {
	e := value.(*entry)
	e.in = h
	e.index = len(h.list)
	h.list = append(h.list, e)
}

func (h *entries) Pop() any {
	last := len(h.list) - 1
	e := h.list[last]
	h.list[last] = nil
	h.list = h.list[:last]
	e.in = nil
	return e
}
