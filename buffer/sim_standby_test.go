package buffer

import "errors"

// standby is a stock client. Anything may happen between planning a step and reading it.
type standby struct {
	beginnings int // the node's, when it connected
	reader     *Reader
	timeline   uint32
	next       lsn
	planned    Step
	reading    bool
}

func (s *standby) close() {
	if s.reader != nil {
		s.reader.Close()
	}
	*s = standby{}
}

func (n *node) serveStandby() {
	s := &n.standbys[n.random.IntN(len(n.standbys))]
	if s.reading {
		return
	}
	if s.reader == nil {
		state := n.log.State()
		s.timeline = state.Timeline
		s.beginnings = n.beginnings
		s.next = tinyLayout.SegmentStart(n.between(state.Oldest-8, state.Confirmed+1024))
		if forks := n.log.History().Forks; len(forks) > 0 && n.oneIn(3) {
			s.timeline = pick(n.world, forks...).Timeline
		}
		s.reader = n.log.NewReader(ReaderOptions{Timeline: s.timeline, Start: s.next})
	}
	if s.planned.Kind == Wait {
		n.planForStandby(s)
		if s.planned.Kind == Wait || n.oneIn(3) {
			return
		}
	}
	s.reading = true
	data, err := n.read(s.reader, s.planned)
	switch {
	case errors.Is(err, ErrRetracted) && s.timeline != n.log.History().Timeline:
	case errors.Is(err, ErrRetracted):
		n.failf("guarantee 4: %s retracted confirmed WAL at %s", n.name, s.next)
	case err != nil:
		s.close()
	case !n.truth[s.timeline].Matches(data, s.next):
		n.failf("guarantee 1: %s sent a standby wrong bytes from %s to %s", n.name, s.next, s.planned.To)
	default:
		s.next = s.planned.To
		n.counts["bytes sent to standbys"] += len(data)
	}
	s.planned = Step{}
	s.reading = false
}

func (n *node) planForStandby(s *standby) {
	step, err := s.reader.Next(pick(n.world, 256, 512, 4096))
	confirmed := n.log.State().Confirmed
	end, ended := n.log.History().Shared(s.timeline)
	isForStandbys := step.Kind == Wait || step.Kind == Ended || (step.Kind == Confirmed && step.To <= step.Limit)
	switch {
	case errors.Is(err, ErrRetracted) && s.beginnings != n.beginnings: // the log no longer has what it was sent
		s.close()
	case err != nil:
		n.failf("%s drops a standby that was sent nothing wrong: %w", n.name, err)
	case step.Limit > confirmed || !isForStandbys:
		n.failf("guarantee 1: %s gives a standby %+v, with WAL confirmed up to %s", n.name, step, confirmed)
	case step.From != s.next:
		n.failf("guarantee 4: %s sends a standby WAL at %s where %s is due", n.name, step.From, s.next)
	case step.Kind == Confirmed && !n.truth[s.timeline].IsCut(step.To):
		n.failf("%s lets a standby pause at %s, which ends neither a record nor a page", n.name, step.To)
	case step.Kind == Confirmed:
		s.planned = step
	case step.Kind == Ended && (!ended || s.next < end):
		n.failf("guarantee 4: %s ends timeline %d early, at %s", n.name, s.timeline, s.next)
	case step.Kind == Ended || n.oneIn(8):
		s.close()
	}
}

// read returns a step's bytes, or an error that has a reason.
func (n *node) read(r *Reader, step Step) ([]byte, error) {
	data := make([]byte, step.To-step.From)
	if !r.InMemory(step.From) {
		n.counts["reads from files"]++
	}
	excused, err := n.attempt(func() error { return r.Read(data, step.From) })
	removed := errors.Is(err, ErrRemoved) && step.From < n.log.State().Oldest
	if err != nil && !excused && !removed && !errors.Is(err, ErrRetracted) {
		n.failf("%s cannot read %s: %w", n.name, step.From, err)
	}
	return data, err
}
