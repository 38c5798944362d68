package buffer

import (
	"errors"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
)

// startContradicted returns a log that has recovered a tail, and a primary that has other WAL in its place.
func startContradicted(t *testing.T, seed uint64, early bool) (f *fixture, old *walgen.Stream, fork lsn) {
	f = newFixture(t, seed)
	f.create(f.primary.Start)
	fork = f.store(100)
	f.write(150, 1)
	if early {
		f.hint()
	} else {
		f.send()
	}
	f.must(f.flushLane(writerLane))
	f.losePower()
	old = f.primary
	f.primary = old.Crash(fork)
	f.primary.Append(walgen.Commit, 60, 2)
	f.write(500, 2)
	if state := f.State(); state.Confirmed != fork || state.Vouched != old.End() {
		t.Fatalf("the tail was not recovered: %+v", state)
	}
	return f, old, fork
}

func TestAContradictedTailIsSetAsideThroughPowerLossAtEveryStep(t *testing.T) {
	for call, wasCut := 0, true; wasCut; call++ {
		f, old, fork := startContradicted(t, uint64(call), false)
		wasCut = f.losePowerAt(call, f.send)
		f.send()
		f.expectPrimarysWAL()
		f.expectSetAside(old, f.History(), fork)
	}
}

func TestEarlyBytesThatThePrimaryLostAreNotCounted(t *testing.T) {
	f, _, _ := startContradicted(t, 0, true)
	f.send()
	if losses := f.Losses(); len(losses) != 1 || losses[0].Verdict != Unflushed || losses[0].LostCommits() != 0 {
		t.Fatalf("the losses are %+v", losses)
	}
}

func TestAPolicyKeepsAContradictedTailUntilItIsSaved(t *testing.T) {
	f, old, _ := startContradicted(t, 0, false)
	refusal := errors.New("keep it")
	f.feed.SetLossPolicy(LossPolicy{Allow: func(Loss) error { return refusal }})
	if err := f.trySend(); !errors.Is(err, refusal) || len(f.Losses()) != 1 {
		t.Fatalf("got %v, with the losses %+v", err, f.Losses())
	}

	f.primary = old
	f.expectPrimarysWAL()
	f.follow()
	if pending, err := f.feed.ForgetSavedLoss(); !pending || err != nil {
		t.Fatalf("the loss was forgotten before the upstream had shown the WAL: %v", err)
	}
	f.send()
	if pending, err := f.feed.ForgetSavedLoss(); pending || err != nil || len(f.Losses()) != 0 {
		t.Fatalf("saved commits are still on record: %+v, %v", f.Losses(), err)
	}
}

func TestAnAcceptedLossStaysOnRecordAndNoLongerCounts(t *testing.T) {
	f, _, _ := startContradicted(t, 0, false)
	f.send()
	accepted, err := f.AcceptLosses()
	f.must(err)
	f.losePower()
	if losses := f.Losses(); len(accepted) != 1 || len(losses) != 1 || losses[0].LostCommits() != 0 {
		t.Fatalf("accepted %+v, which leaves %+v", accepted, losses)
	}
}
