package buffer

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
)

func TestAFeedTellsOfAShutdownWhileThatIsItsLastRecord(t *testing.T) {
	f := startFixture(t)
	expect := func(when string, want lsn) {
		t.Helper()
		if got := f.feed.Shutdown(); got != want {
			t.Errorf("%s: the shutdown is at %s, want %s", when, got, want)
		}
	}
	f.store(50)
	expect("after a commit", 0)
	end := f.primary.Append(walgen.Shutdown, 114, 1).End
	f.send()
	expect("from a walsender", end)
	f.follow()
	f.send()
	expect("on the next connection", 0)

	next := f.primary.Append(walgen.Shutdown, 114, 2).End
	f.must(f.feed.Early(end, f.primary.Range(end, next)))
	expect("while it is early", 0)
	f.must(f.feed.Confirm(next))
	expect("from another proxy", next)
	f.sent = next
	f.store(50)
	expect("once more has come", 0)
}
