package proxy

import (
	"context"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

const megabyte = 1 << 20

func TestRetentionBounds(t *testing.T) {
	const end = 10*megabyte + 100
	for _, c := range []struct {
		name         string
		limits       config.Buffer
		keep, capped wal.LSN
	}{
		{"a young log", config.Buffer{KeepSize: 20 * megabyte, MaxSize: 30 * megabyte}, 0, 0},
		{"keep_size", config.Buffer{KeepSize: 2 * megabyte, MaxSize: 30 * megabyte}, end - 2*megabyte, 0},
		{"the next file counts", config.Buffer{KeepSize: 4 * megabyte, MaxSize: 4 * megabyte},
			8 * megabyte, 8 * megabyte},
		{"only whole files fit", config.Buffer{MaxSize: 4*megabyte - 1}, end, 9 * megabyte},
		{"the current file stays", config.Buffer{MaxSize: megabyte}, end, 10 * megabyte},
	} {
		if keep, capped := retentionBounds(fixture.Layout, end, c.limits); keep != c.keep || capped != c.capped {
			t.Errorf("%s: got %s and %s, want %s and %s", c.name, keep, capped, c.keep, c.capped)
		}
	}
}

// askTheGroup lets retention remove what no slot needs.
func askTheGroup(f *fixture.Fixture, table *slots.Table) {
	f.Go(func(ctx context.Context) { _ = table.Share(ctx, f.Log) }) // which only ends with ctx
	<-table.Asked()
}

func TestWithinTheCapNothingGoesBeforeTheGroupIsAsked(t *testing.T) {
	f := fixture.New(t)
	table := slots.New(f.Settings, f.Store)
	r := newRetention(f.Settings, f.Store, table, archiving.New(f.Settings, f.Store, f.Logger))
	f.StartLog()
	f.Write(2 * megabyte)
	end := f.Commit()
	f.Until("complete segments", func() bool {
		state := f.Log.State()
		return state.Mark == end && state.Sealed == fixture.Layout.SegmentStart(end)
	})
	for _, want := range []wal.LSN{fixture.Start, fixture.Start + megabyte} {
		if want != fixture.Start {
			askTheGroup(f, table)
		}
		f.Must(r.step(f.Log))
		if oldest := f.Log.State().Oldest; oldest != want {
			t.Errorf("the log begins at %s, want %s", oldest, want)
		}
	}
}

func TestASlotKeepsWALUpToTheCap(t *testing.T) {
	f := fixture.New(t)
	table := slots.New(f.Settings, f.Store)
	archive := archiving.New(f.Settings, f.Store, f.Logger)
	r := newRetention(f.Settings, f.Store, table, archive)
	f.StartLog()
	askTheGroup(f, table)
	f.Must(table.Add("idle", fixture.Start))
	write := func(size int) {
		current := fixture.Layout.SegmentStart(f.Write(size))
		f.Until("complete segments", func() bool { return f.Log.State().Sealed == current })
		f.Must(r.step(f.Log))
	}

	write(2 * megabyte)
	if oldest := f.Log.State().Oldest; oldest != fixture.Start || table.Status()[0].Invalidated {
		t.Errorf("within the cap, the log begins at %s", oldest)
	}
	write(megabyte)
	if oldest := f.Log.State().Oldest; oldest == fixture.Start || !table.Status()[0].Invalidated {
		t.Errorf("beyond the cap, the log begins at %s and the slot is %+v", oldest, table.Status()[0])
	}
}

func TestTheVolumeLowersTheCap(t *testing.T) {
	for _, c := range []struct{ segment, room, want int64 }{
		{16, 5000, 1000}, {16, 1000, 936}, {1, 1000, 936}, {64, 1000, 744}, {1, 20, 10}, {16, 0, 0},
	} {
		layout := wal.Layout{SegmentSize: c.segment * megabyte}
		got := withinVolume(config.Buffer{MaxSize: 1000 * megabyte}, layout, c.room*megabyte)
		if int64(got.MaxSize) != c.want*megabyte {
			t.Errorf("%+v: got %s", c, got.MaxSize)
		}
	}
}

func TestOnASmallVolumeOnlyTheSlotThatLagsIsGivenUp(t *testing.T) {
	f := fixture.New(t)
	table := slots.New(f.Settings, f.Store)
	r := newRetention(f.Settings, f.Store, table, archiving.New(f.Settings, f.Store, f.Logger))
	r.space = func() (free, total int64, err error) { return 6*megabyte - f.Log.FileBytes(), 6 * megabyte, nil }
	f.StartLog()
	f.Must(table.Add("busy", fixture.Start))
	f.Must(table.Add("idle", fixture.Start+megabyte))
	busy, err := table.Claim("busy", 1)
	f.Must(err)
	for segments := 2; segments <= 3; segments++ {
		f.Write(int(fixture.Start) + segments*megabyte - int(f.Log.State().Received))
		end := f.Write(100) // the log keeps its last record
		f.Until("complete segments", func() bool {
			state := f.Log.State()
			return state.Mark == end && state.Sealed == fixture.Layout.SegmentStart(end)
		})
		busy.Flushed(end, fixture.Start)
		r.saved = time.Now() // as in a burst
		f.Must(r.step(f.Log))
		oldest := f.Log.State().Oldest
		want := fixture.Layout.SegmentStart(end) - megabyte
		if list := table.Status(); oldest != want || list[0].Invalidated || list[1].Invalidated != (segments == 3) {
			t.Fatalf("the log begins at %s, want %s; the slots are %+v", oldest, want, list)
		}
	}
	if len(r.grown) == 0 {
		t.Error("new segments did not wake retention")
	}
}

// Retention does not run here, so it is the writer that keeps the cap of 4 MB.
func TestABurstKeepsToTheCap(t *testing.T) {
	for _, isEarly := range []bool{false, true} {
		f := fixture.New(t)
		table := slots.New(f.Settings, f.Store)
		newRetention(f.Settings, f.Store, table, archiving.New(f.Settings, f.Store, f.Logger))
		f.StartLog()
		f.Must(table.Add("idle", fixture.Start))
		for from := f.WAL.End(); from < 12*megabyte; from = f.WAL.End() {
			f.WAL.Append(walgen.Commit, 200<<10, 1)
			data := f.WAL.Range(from, f.WAL.End())
			if isEarly {
				f.Must(f.Log.TakeHints().Add(from, data))
			} else {
				f.Must(f.Feed.Flushed(from, data))
			}
			if size := f.Log.FileBytes(); size > (4+1+2)*megabyte {
				t.Fatalf("with early bytes %v, the files take %d bytes", isEarly, size)
			}
			if isEarly {
				f.Must(f.Feed.Feed.Flushed(from, data))
			}
		}
		state := f.Log.State()
		if !table.Status()[0].Invalidated || state.Received-state.Oldest < 2*megabyte {
			t.Errorf("the log has %s to %s, and the slot is %+v", state.Oldest, state.Received, table.Status()[0])
		}
	}
}
