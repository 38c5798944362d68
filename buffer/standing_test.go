package buffer

import "testing"

func TestAPromiseSurvivesPowerLoss(t *testing.T) {
	f := startFixture(t)
	f.store(100)
	f.must(f.FenceUnder(1, 20))
	f.losePower()
	if standing := f.State().Standing; !standing.Fenced() || standing.Honours(10) || !standing.Honours(20) {
		t.Fatalf("the log stands at %+v", standing)
	}
}

func TestALearnerAcknowledgesNewWALOnlyOnceItsMarkHasCaughtUp(t *testing.T) {
	f := newFixture(t, 0)
	options := testOptions(f.disk, 512)
	options.Learner = true
	f.adopt(Create(options, tinyLayout, 1, f.primary.Start, nil))
	f.store(100)
	f.losePower()
	f.send()
	if f.acknowledgeable() != 0 || !f.State().Standing.IsLearner() {
		t.Fatalf("before it has learned, it acknowledges %s", f.acknowledgeable())
	}

	goal := f.write(100, 1)
	f.must(f.Amend(func(s *Standing) { s.Learned(0, goal) }))
	end := f.write(100, 1)
	f.send()
	f.must(f.flushLane(writerLane))
	if f.acknowledgeable() >= goal || !f.State().Standing.IsLearner() {
		t.Fatalf("with its mark behind, it acknowledges %s", f.acknowledgeable())
	}
	f.must(f.flushAndMark())
	if f.acknowledgeable() != end || f.State().Standing.IsLearner() {
		t.Fatalf("caught up, it acknowledges %s and stands at %+v", f.acknowledgeable(), f.State().Standing)
	}
}
