package buffer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/testing/walgen"
)

// TestRunWithReaders is for what the simulation lacks: real goroutines, files and direct I/O.
func TestRunWithReaders(t *testing.T) {
	for _, directIO := range []bool{false, true} {
		t.Run(fmt.Sprint("direct I/O ", directIO), func(t *testing.T) {
			t.Parallel()
			f := startOnRealDisk(t, directIO)
			f.runUnderLoad()
			state := f.State()
			if state.Retractions == 0 || state.Timeline == 1 || state.Oldest == f.primary.Start {
				t.Errorf("the load had no retraction, no fork or no pruning: %+v", state)
			}
			f.must(f.Close())
			f.adopt(Open(f.options))
			if got := f.State().Confirmed; got != state.Confirmed {
				t.Errorf("reopened at %s, not %s", got, state.Confirmed)
			}
			f.expectPrimarysWAL()
		})
	}
}

func (f *fixture) runUnderLoad() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	group, ctx := errgroup.WithContext(ctx)
	defer func() {
		cancel()
		if err := group.Wait(); err != nil {
			f.Error(err)
		}
	}()
	progress := make(chan struct{}, 1)
	report := func() { signal(progress) }
	group.Go(func() error { return f.Run(ctx, report) })
	flush := func() {
		group.Go(func() error {
			f.Flush(report)
			return nil
		})
	}
	var flushed sync.Map // what each timeline's primary has flushed
	var checked atomic.Int64
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 1))
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = readOnce(ctx, f.Log, random, &flushed, &checked)
			}
			return err
		})
	}

	random := rand.New(rand.NewPCG(0, 0))
	needsMore := func() bool { return f.State().Oldest == f.primary.Start || checked.Load() < 1<<20 }
	for round := 1; ctx.Err() == nil && (round <= 80 || needsMore()); round++ {
		if round%50 == 25 {
			f.fork(f.primary.Last(f.sent - 20000).Next)
		}
		confirmed := f.primary.End()
		f.write(lsn(1+random.IntN(30000)), 1)
		f.hint()
		flush()
		if round%5 == 0 {
			f.primary = f.primary.Crash(confirmed)
			f.write(lsn(1+random.IntN(30000)), 2)
		}
		snapshot := *f.primary
		flushed.Store(f.primary.Timeline, &snapshot)
		f.send()
		flush()
		f.Forget(f.sent - 1<<20)
		for round%3 == 0 && f.acknowledgeable() < f.sent && ctx.Err() == nil {
			select {
			case <-progress:
			case <-ctx.Done():
			}
		}
	}
	if ctx.Err() != nil {
		f.Errorf("the load stopped at %+v: %v", f.State(), context.Cause(ctx))
	}
}

// readOnce is one stock client's connection, from anywhere in the log until it has caught up.
func readOnce(ctx context.Context, log *Log, random *rand.Rand, flushed *sync.Map, checked *atomic.Int64) error {
	state := log.State()
	start := log.Layout().PageStart(state.Oldest + lsn(random.Uint64N(uint64(state.Confirmed-state.Oldest)+1)))
	r := log.NewReader(ReaderOptions{Timeline: state.Timeline, Start: start})
	defer r.Close()
	defer runtime.Gosched()
	data := make([]byte, 32<<10)
	for ctx.Err() == nil {
		step, err := r.Next(len(data))
		if err != nil || step.Kind != Confirmed {
			return err
		}
		data := data[:step.To-step.From]
		if err := r.Read(data, step.From); errors.Is(err, ErrRemoved) || errors.Is(err, ErrRetracted) {
			return nil
		} else if err != nil {
			return err
		}
		if primary, ok := flushed.Load(state.Timeline); ok && !primary.(*walgen.Stream).Matches(data, step.From) {
			return fmt.Errorf("a reader on timeline %d got wrong bytes at %s", state.Timeline, step.From)
		}
		checked.Add(int64(len(data)))
	}
	return nil
}
