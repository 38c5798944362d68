package groupsim

import (
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
)

// round is one round of the questions in proxy/internal/follow/learner.go.
// Anything may happen between two answers.
type round struct {
	survey lineage.Survey
	// unasked has the ids of machines.
	unasked []int
}

func (p *proxy) learn() {
	if !p.isStreaming() || !p.log.Learning {
		return
	}
	if p.stream.round == nil {
		p.stream.round = &round{
			survey: lineage.Survey{
				Upstream:  p.stream.upstream,
				Rule:      anyTwo,
				Name:      p.name,
				Ballots:   map[string]ballot.Ballot{},
				GroupSize: groupSize,
			},
			unasked: p.world.random.Perm(2 * groupSize),
		}
	}
	r := p.stream.round
	for len(r.unasked) > 0 {
		if p.world.cutShort() {
			return
		}
		p.ask(r.unasked[0], &r.survey)
		r.unasked = r.unasked[1:]
	}
	p.stream.round = nil
	p.conclude(r.survey)
}

func (p *proxy) ask(id int, survey *lineage.Survey) {
	if id >= groupSize {
		peer := p.world.proxies[id-groupSize]
		if peer != p && peer.answers(p.machine) {
			survey.Peers = append(survey.Peers, peer.report())
		}
		return
	}
	s := p.world.servers[id]
	switch {
	case s == p.stream.server:
	case p.world.connected(p.machine, s.machine):
		survey.Ballots[s.name] = s.ballot
	default:
		survey.SilentHosts = append(survey.SilentHosts, s.name)
	}
}

func (p *proxy) conclude(survey lineage.Survey) {
	highest, objection := survey.Conclude()
	switch {
	case objection != nil:
		p.world.event("learner hears an objection", p)
	case !survey.HeardEnough():
		p.world.event("learner hears too little", p)
	default:
		standing := p.log.Standing
		standing.Learned(highest, survey.Upstream.Flushed)
		p.log.amend(standing)
		if len(survey.SilentHosts) == 0 {
			p.world.event("learner learns from every host", p)
		} else {
			p.world.event("learner learns from its peers", p)
		}
	}
}
