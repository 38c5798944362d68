package ballot

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestANewBallotIsHigherWhateverTheClockSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var seen Ballot
	for range 1000 {
		clock := time.Unix(random.Int64N(1<<32)-1<<31, 0)
		next := Above(seen.Lossy(), clock, random.Uint32())
		if next <= seen.Lossy() || next.Streak() != 1 || next.Lossy().Streak() != 0 {
			t.Fatalf("after %s came %s", seen, next)
		}
		if parsed, err := Parse(next.String()); parsed != next || err != nil {
			t.Fatalf("%s parses as %s, %v", next, parsed, err)
		}
		seen = next
	}
}

func TestTwoHandoversAtOneMomentTakeDifferentBallots(t *testing.T) {
	now := time.Unix(1e9, 0)
	if a, b := Above(0, now, 10), Above(0, now, 20); a == b {
		t.Errorf("both took %s", a)
	}
}

func TestParseRefusesWhatNoHandoverWrote(t *testing.T) {
	for _, text := range []string{"on", "-1", "1.5", " 7", "18446744073709551615"} {
		if b, err := Parse(text); err == nil {
			t.Errorf("%q parses as %s", text, b)
		}
	}
	if b, err := Parse(""); b != 0 || err != nil {
		t.Errorf("no text gave %s, %v", b, err)
	}
}

func TestAStreakExcusesNoEarlierPromotion(t *testing.T) {
	promise := Above(0, time.Unix(1e9, 0), 12345)
	for streak := 1; streak < 40; streak++ {
		shown := promise.WithStreak(streak)
		if shown < promise || shown >= promise.Lossy() || !shown.Excuses(min(streak, 15)) || shown.Excuses(streak+1) {
			t.Errorf("a streak of %d is shown as %s, and read as %d", streak, shown, shown.Streak())
		}
	}
	if promise.Lossy().Excuses(0) || Ballot(0).Excuses(0) {
		t.Error("a ballot that is not lossless excuses a loss")
	}
}
