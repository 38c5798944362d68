package groupsim

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// proxy is one `walproxy run`. This file has its life, and the commands of proxy/handover.go.
type proxy struct {
	world *world
	machine
	index int
	// log is nil while the data_dir is empty.
	log *log

	// The rest is lost in a restart.
	stream      *stream
	failedProof [groupSize]bool
}

func (p *proxy) String() string {
	if p.log == nil {
		return p.name + ": no log"
	}
	return fmt.Sprintf("%s: %s", p.name, p.log)
}

// createLog begins with the segment that holds a position of a server's.
func (p *proxy) createLog(s *server, at wal.LSN) {
	timeline := s.history.TimelineAt(at)
	oldest := layout.SegmentStart(at)
	p.log = &log{
		walCopy:   walCopy{history: s.ancestor(timeline), records: s.records[:oldest]},
		Standing:  ballot.Standing{NewestTimeline: timeline, Learning: true},
		oldest:    oldest,
		confirmed: oldest,
	}
	p.log.storeMark()
}

func (p *proxy) isMember() bool { return p.log != nil && !p.log.IsLearner() }

// answers reports that a machine can get the proxy's report.
func (p *proxy) answers(asker machine) bool {
	return p.log != nil && p.world.connected(p.machine, asker)
}

// report is SHOW FENCE.
func (p *proxy) report() lineage.Report {
	return lineage.Report{
		Lineage:      p.log.lineage(),
		Instance:     p.name,
		Name:         p.name,
		Oldest:       p.log.oldest,
		Vouched:      p.log.vouched(),
		Received:     p.log.end(),
		KnowsBallots: true,
	}
}

func (p *proxy) restart() {
	p.stream = nil
	p.failedProof = [groupSize]bool{}
	if p.log != nil {
		p.log.recover(p.world.between(p.log.durable, p.log.end()))
		p.world.event("proxy restarts", p)
	}
}

func (p *proxy) replaceDisk() {
	if p.log != nil && p.log.Fenced() {
		p.world.event("disk is replaced behind a fence", p)
	}
	if p.world.ahead {
		p.world.outlastFlushes()
	}
	p.log = nil
	p.restart()
	p.world.event("disk is replaced", p)
}

// fence is FENCE.
func (p *proxy) fence(timeline uint32, promise ballot.Ballot) error {
	if err := p.log.CheckFence(timeline, promise); err != nil {
		p.world.event("fence is refused", p)
		return err
	}
	p.stream = nil
	p.log.durable = p.log.end()
	p.log.Fence(timeline, promise)
	p.world.event("proxy is fenced", p)
	return nil
}

// resume is RESUME. It fails while a tail that was released is unconfirmed.
func (p *proxy) resume() {
	if p.log.released > p.log.confirmed {
		p.confirmReleased()
	}
	if p.log.released > p.log.confirmed {
		p.world.event("resume is refused", p)
		return
	}
	p.world.resumed = append(p.world.resumed, p.log.Standing)
	standing := p.log.Standing
	standing.Resume()
	p.log.amend(standing)
	p.world.event("proxy is resumed", p)
}

func (p *proxy) confirmReleased() {
	s := p.choose()
	if s == nil {
		return
	}
	end, hasLeft := s.history.Shared(p.log.history.Timeline)
	if !hasLeft {
		end = s.flushed
	}
	p.log.confirmed = max(p.log.confirmed, min(end, sharedLength(p.log.records, s.records)))
}
