package buffer

import (
	"errors"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
)

// aheadTap is a tap that has stated a horizon.
type aheadTap struct {
	*Hints
	f *fixture
}

func (f *fixture) connectAheadTap() aheadTap {
	tap := aheadTap{f.TakeHints(), f}
	tap.Horizon(f.primary.End())
	return tap
}

// commit has the primary write a commit, and delivers all that is new.
func (tap aheadTap) commit() lsn {
	tap.f.Helper()
	end := tap.f.primary.Append(walgen.Commit, 40, 1).End
	tap.f.must(tap.Add(tap.next, tap.f.primary.Range(tap.next, end)))
	return end
}

func (tap aheadTap) earnTrust() {
	tap.f.Helper()
	tap.commit()
	tap.f.send()
	tap.f.must(tap.f.flushAndMark())
}

func startAhead(t *testing.T) (*fixture, aheadTap) {
	f := startFixture(t)
	f.store(100)
	tap := f.connectAheadTap()
	tap.earnTrust()
	return f, tap
}

func (f *fixture) expectReportable(when string, write, flush lsn) {
	f.Helper()
	if _, gotWrite, gotFlush := f.feed.Reportable(); gotWrite != write || gotFlush != flush {
		f.Fatalf("%s: written %s and flushed %s, want %s and %s", when, gotWrite, gotFlush, write, flush)
	}
}

func TestATapEarnsTrustStepByStep(t *testing.T) {
	f := startFixture(t)
	confirmed := f.store(100)
	tap := f.connectAheadTap()
	tap.commit()
	tap.commit()
	f.Flush(func() {})
	f.expectReportable("before the walsender has confirmed a record", confirmed, confirmed)

	f.send()
	confirmed = f.sent
	tap.commit()
	f.Flush(func() {})
	f.expectReportable("before the mark has passed it", confirmed, confirmed)

	f.must(f.advanceMark())
	durable := f.State().Durable
	end := tap.commit()
	f.expectReportable("once received", end, durable)
	f.Flush(func() {})
	f.expectReportable("once durable", end, end)
	if state := f.State(); state.Confirmed != confirmed || state.Vouched != end {
		t.Errorf("confirmed is %s and vouched %s, want %s and %s", state.Confirmed, state.Vouched, confirmed, end)
	}
}

func TestOnlyALaterTapIsTrusted(t *testing.T) {
	f := startFixture(t)
	f.store(100)
	tap := aheadTap{f.TakeHints(), f}
	f.follow()
	tap.Horizon(f.primary.End()) // read in the primary's last life, and long on its way
	tap.earnTrust()
	tap.commit()
	f.expectReportable("with a tap older than the connection", f.sent, f.sent)
}

func TestANewTapStartsWithNoTrust(t *testing.T) {
	f, tap := startAhead(t)
	acknowledged := tap.commit()
	tap.Close()
	tap = aheadTap{f.TakeHints(), f}
	tap.commit()
	f.Flush(func() {})
	f.expectReportable("with a tap that has stated no horizon", acknowledged, acknowledged)
}

func TestAnInvalidRecordCostsATapItsTrust(t *testing.T) {
	f, tap := startAhead(t)
	from := tap.next
	damaged := slices.Clone(f.primary.Range(from, f.primary.Append(walgen.Commit, 40, 1).End))
	damaged[len(damaged)-1] ^= 1
	f.must(tap.Add(from, damaged))
	tap.commit()
	f.Flush(func() {})
	f.expectReportable("beyond a damaged record", f.sent, f.sent)
	if f.Trust().Earned {
		t.Error("the tap is still trusted")
	}
}

func TestAContradictionEndsTheConnectionThatWasAcknowledged(t *testing.T) {
	f, tap := startAhead(t)
	tap.commit()
	acknowledged := tap.commit()
	f.primary = f.primary.Crash(f.sent)
	end := f.write(20, 2)
	if err := f.trySend(); !errors.Is(err, ErrContradicted) {
		t.Fatalf("got %v", err)
	}
	f.expectReportable("after the contradiction", 0, 0)

	f.losePower()
	f.expectPrimarysWAL()
	if losses := f.Losses(); f.State().Received != end || len(losses) != 1 || losses[0].Commits != 2 {
		t.Errorf("the log ends at %s, not %s, or has not set two commits aside: %+v", f.State().Received, end, losses)
	}
	if standing := f.State().Standing; standing.CatchUp != acknowledged {
		t.Errorf("commits up to %s return without it, and it counts in a handover: %+v", acknowledged, standing)
	}
}

func TestAPrimarysCrashRaisesNoAlarm(t *testing.T) {
	f, tap := startAhead(t)
	tap.commit()
	f.primary = f.primary.Crash(f.sent)
	f.write(20, 2)
	f.follow()
	f.send()
	f.expectPrimarysWAL()
	if losses := f.Losses(); len(losses) != 1 || losses[0].Verdict != Unflushed {
		t.Errorf("recorded %+v", losses)
	}
}

func TestATapThatOnlyEchoesTheWalsenderEarnsNoTrust(t *testing.T) {
	f := startFixture(t)
	f.store(100)
	tap := f.connectAheadTap()
	end := f.store(50)
	f.must(tap.Add(tap.next, f.primary.Range(tap.next, end)))
	if f.Trust().Earned {
		t.Error("it is trusted, as one that reads a standby would be")
	}
}

func TestNothingIsAcknowledgedPastARecordThatASkipLandsIn(t *testing.T) {
	f, tap := startAhead(t)
	page := tinyLayout.PageStart(f.primary.Append(walgen.Commit, 300, 1).End)
	f.must(f.feed.Flushed(f.sent, f.primary.Range(f.sent, page)))
	f.sent = page
	skippedTo, err := tap.Confirmed()
	f.must(err)
	end := f.primary.Append(walgen.Commit, 40, 1).End
	f.must(tap.Add(skippedTo, f.primary.Range(skippedTo, end)))
	f.Flush(func() {})
	f.expectReportable("while the rest of that record is unchecked", page, page)

	f.send()
	end = tap.commit()
	f.expectReportable("once it is confirmed", end, f.sent)
}

func TestAShutdownWaitsForTheWalsender(t *testing.T) {
	f, tap := startAhead(t)
	commit := tap.commit()
	f.must(tap.Add(commit, f.primary.Range(commit, f.primary.Append(walgen.Shutdown, 40, 1).End)))
	f.Flush(func() {})
	f.expectReportable("with a shutdown checkpoint held", commit, commit)
}

func TestAnotherServerDoesNotShowThatATailWasNeverFlushed(t *testing.T) {
	f, tap := startAhead(t)
	tap.commit()
	f.primary = f.primary.Crash(f.sent)
	f.write(20, 2)
	f.follow()
	f.feed.SetLossPolicy(LossPolicy{IsOtherServer: true})
	f.send()
	if losses := f.Losses(); len(losses) != 1 || losses[0].LostCommits() != 1 {
		t.Errorf("recorded %+v", losses)
	}
}
