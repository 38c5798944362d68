package store_test

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func TestANewStoreHasNoLogAndTakesAnyUpstream(t *testing.T) {
	f := fixture.New(t)
	f.Must(f.Store.Open())
	if _, err := f.Store.Log(); !errors.Is(err, store.ErrNoLog) {
		t.Errorf("asking for the log gives %v", err)
	}
	if f.Store.CanServe() || f.Store.IsFenced() || f.Store.Lineage().SystemID != 0 {
		t.Error("a store with no log claims to know something")
	}

	f.StartLog()
	ours := f.Store.Lineage()
	if !f.Store.CanServe() || ours.SystemID != fixture.Layout.SystemID || ours.Confirmed != f.WAL.End() {
		t.Errorf("with a log, the lineage is %+v", ours)
	}
}

func TestEachChangeIsAnnounced(t *testing.T) {
	f := fixture.New(t)
	var heard []string
	note := func(what string) func() { return func() { heard = append(heard, what) } }
	f.Store.OnProgress(note("progress"))
	f.Store.OnConfirmed(note("confirmed"))
	f.Store.OnTailChange(note("tail"))
	f.Store.OnFence(note("fence"))
	f.Store.OnUnfence(note("unfence"))
	f.Store.BeforeFork(func(at wal.LSN) { heard = append(heard, "before "+at.String()) })
	f.Store.AfterFork(func(at wal.LSN) { heard = append(heard, "after "+at.String()) })
	expect := func(change string, err error, want ...string) {
		t.Helper()
		f.Must(err)
		if !slices.Equal(heard, want) {
			t.Errorf("%s is announced as %q, want %q", change, heard, want)
		}
		heard = nil
	}

	log, err := f.Store.Create(fixture.Layout, 1, fixture.Start, nil)
	f.Must(err)
	feed, err := log.Follow()
	f.Must(err)
	primary := walgen.New(fixture.Layout, 1, fixture.Start)
	first := primary.Append(walgen.Commit, 100, 1).End
	second := primary.Append(walgen.Commit, 100, 2).End
	third := primary.Append(walgen.Commit, 100, 3).End

	// The acknowledgement comes first, since a commit may be waiting for it.
	expect("flushed WAL", feed.Flushed(fixture.Start, primary.Range(fixture.Start, first)), "progress", "confirmed")
	log.Flush()
	expect("a flush", nil, "progress")
	expect("early WAL", feed.Early(first, primary.Range(first, third)), "progress", "tail")
	expect("a retraction", feed.Retract(second), "tail")
	expect("a confirmation", feed.Confirm(second), "progress", "confirmed")
	expect("the tap's WAL", log.TakeHints().Add(second, primary.Range(second, third)), "progress", "tail")
	expect("a fence", log.Fence(1, 0), "fence", "tail")
	expect("a release", log.Release(), "tail")
	expect("lifting the fence", log.Unfence(true), "unfence", "confirmed")
	expect("a second fence", log.Fence(1, 0), "fence", "tail")
	expect("a newer timeline", log.Amend(func(s *ballot.Standing) { s.SawTimeline(2) }), "unfence", "progress")
	history := map[uint32][]byte{2: []byte("1\t" + first.String() + "\n")}
	expect("a fork", log.Fork(first, 2, history, 0),
		"before "+first.String(), "after "+first.String(), "confirmed")
}

func TestADigestCoversExactlyItsRange(t *testing.T) {
	f := fixture.New(t)
	f.StartLog()
	from := f.Write(100 << 10)
	f.Commit()
	to := f.CommitEarly()

	got, err := f.Log.Digest(t.Context(), from, to)
	f.Must(err)
	sum := sha256.Sum256(f.WAL.Range(from, to))
	if want := (store.Digest{SHA256: hex.EncodeToString(sum[:]), Records: 2, Parses: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if _, err := f.Log.Digest(t.Context(), from, to+1); err == nil {
		t.Error("a range beyond the log has a digest")
	}
	for _, row := range f.Store.IO.Rows() {
		if row.Who == "client" {
			t.Errorf("a digest counts as a client's read: %+v", row)
		}
	}
}
