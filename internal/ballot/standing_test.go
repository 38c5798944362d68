package ballot

import "testing"

func fencedUnder(b Ballot) Standing {
	s := Standing{NewestTimeline: 1}
	s.Fence(1, b)
	return s
}

func TestAPromiseRefusesLowerBallots(t *testing.T) {
	s := fencedUnder(20)
	if s.Bound(100) != 0 || !s.Awaits() {
		t.Fatalf("a fenced proxy stands at %+v", s)
	}
	for b, want := range map[Ballot]bool{10: false, 20: true, 30: true} {
		if s.Honours(b) != want || (s.CheckFence(1, b) == nil) != want {
			t.Errorf("ballot %s: honoured is %t, and its fence gets %v", b, s.Honours(b), s.CheckFence(1, b))
		}
	}
}

func TestABallotThatIsOverProvesNothing(t *testing.T) {
	for name, end := range map[string]func(*Standing){
		"resumed":                 (*Standing).Resume,
		"fenced with no ballot":   func(s *Standing) { s.Fence(1, 0) },
		"passed by a promotion":   func(s *Standing) { s.SawTimeline(2) },
		"followed to its heir":    func(s *Standing) { s.Entered(2, Ballot(20).Lossy()) },
		"followed to a later one": func(s *Standing) { s.Entered(2, 40) },
	} {
		s := fencedUnder(20)
		end(&s)
		if s.Honours(20) || s.Honours(Ballot(20).Lossy()) || s.Awaits() || !s.Honours(50) {
			t.Errorf("%s: the proxy stands at %+v", name, s)
		}
	}
}

func TestAnHeirLiftsTheFenceWhateverItsTimeline(t *testing.T) {
	s := Standing{NewestTimeline: 3}
	s.Fence(3, 20)
	s.SawHeir(20, 2)
	if s.Fenced() || s.NewestTimeline != 2 || !s.Awaits() {
		t.Errorf("the proxy stands at %+v", s)
	}
}

func TestALateFenceDoesNotStopTheNewPrimary(t *testing.T) {
	s := fencedUnder(20)
	s.SawHeir(20, 2)
	s.Entered(2, 20)
	if s.CheckFence(1, 30) == nil || s.CheckFence(2, 20) == nil {
		t.Errorf("a proxy at %+v takes the old fence", s)
	}
}

func TestALearnerCountsOnlyOnceItHasCaughtUp(t *testing.T) {
	s := Standing{Learning: true}
	s.Marked(500)
	if s.Bound(500) != 0 || !s.IsLearner() {
		t.Fatalf("before it has learned, it may acknowledge %s", s.Bound(500))
	}
	s.Learned(20, 900)
	s.Marked(899)
	if s.Bound(950) != 899 || !s.IsLearner() || s.Honours(10) {
		t.Fatalf("while it catches up, it stands at %+v and may acknowledge %s", s, s.Bound(950))
	}
	s.Marked(900)
	if s.Bound(950) != 950 || s.IsLearner() {
		t.Fatalf("after it has caught up, it stands at %+v", s)
	}
}

func TestJoinLeavesAFenceInPlace(t *testing.T) {
	s := Standing{NewestTimeline: 1, Learning: true, CatchUp: 900}
	s.Fence(1, 20)
	s.Join()
	if s.IsLearner() || s.Bound(100) != 0 {
		t.Errorf("the proxy stands at %+v", s)
	}
}
