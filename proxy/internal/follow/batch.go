package follow

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// longestPause is what a commit can lose in the moment after its primary has named the proxy.
	longestPause = 5 * time.Millisecond
	// freeTurns is how many turns in quick succession go undelayed, so that a lone commit is never held back.
	freeTurns = 4
	// largeTurn is so much WAL at once that pausing would gain little, and could fill TCP's window.
	largeTurn = 32 << 10
	// bulkSpell is how long there is no pause after a large turn.
	bulkSpell = 100 * time.Millisecond
)

// batcher takes a busy stream in batches while no commit waits for it. It lets
// messages collect in the socket, and joins them. They then cost one write, one
// flush and one acknowledgement, which spares the upstream too.
//
// It only delays: what is stored and acknowledged is as it would have been.
type batcher struct {
	settings *settings.Live
	commits  *commitWatch
	stream   *pgclient.Stream
	log      *store.Log
	// flushes run beside the reading, so that a slow disk delays no client.
	flushes *sync.WaitGroup

	rhythm rhythm
	joiner
}

// turn wraps receive, which passes all that the socket has to take.
//
// While the stream stays busy, the turn goes on. Were it handed from thread to thread, the Go
// runtime's monitor would keep taking processors back from the idle ones, for a sixth of all the CPU.
func (b *batcher) turn(receive func() error) error {
	for {
		pause := min(longestPause, b.settings.Get().Clients.BatchDelay)
		if pause == 0 || b.commits.mayWait() {
			return receive()
		}
		now := time.Now()
		busy := b.rhythm.begin(now, pause) && b.commits.renew(now)
		if busy {
			sleepInKernel(pause)
			b.log.NoteDelay(pause)
		}
		size, err := b.join(receive)
		b.rhythm.end(time.Now(), size)
		if !busy || !errors.Is(err, socket.ErrDrained) {
			return err
		}
		b.flushes.Go(b.log.Flush)
		runtime.Gosched() // the monitor also keeps waking for a goroutine that never yields
		if !b.stream.Await(pause) {
			return err
		}
	}
}

// rhythm tells a busy stream of small messages from a quiet one, and from bulk.
type rhythm struct {
	// streak counts the turns that each began soon after the one before had ended.
	streak           int
	ended, bulkUntil time.Time
}

// begin reports whether a turn is worth a pause of some length.
func (r *rhythm) begin(now time.Time, pause time.Duration) bool {
	if now.Sub(r.ended) >= pause {
		r.streak = 0
	}
	r.streak++
	return r.streak > freeTurns && now.After(r.bulkUntil)
}

// end takes how many bytes the turn has read.
func (r *rhythm) end(now time.Time, size int) {
	r.ended = now
	if size >= largeTurn {
		r.bulkUntil = now.Add(bulkSpell)
	}
}

// sleepInKernel keeps the thread, as a reading thread's other waits do. Each
// time.Sleep would end in waking the runtime's scheduler and its monitor.
func sleepInKernel(length time.Duration) {
	duration := unix.NsecToTimespec(int64(length))
	_ = unix.Nanosleep(&duration, nil) // a signal only ends it early
}
