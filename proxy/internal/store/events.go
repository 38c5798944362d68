package store

import (
	"time"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/event"
)

// events are the changes of the log. Listeners run on the goroutine that made
// the change, and all but OnFlush's with none of the log's locks held. Most are on the commit path.
type events struct {
	progressed, confirmed, tailChanged event.Event
	flushTimed, delayed                event.Of[time.Duration]
	growing, confirmedTo               event.Of[wal.LSN]
	forking, forked                    event.Of[wal.LSN]
	fenced, unfenced                   event.Event
}

// BeforeSegment tells listener where a write will end that reaches another segment. The write waits for it.
func (e *events) BeforeSegment(listener func(end wal.LSN)) { e.growing.Listen(listener) }

// OnProgress calls listener when more may be acknowledged.
func (e *events) OnProgress(listener func()) { e.progressed.Listen(listener) }

// OnConfirmation tells listener where each confirmation ends, before any client is sent it.
func (e *events) OnConfirmation(listener func(end wal.LSN)) { e.confirmedTo.Listen(listener) }

// OnConfirmed calls listener when any client may have something new to be sent.
func (e *events) OnConfirmed(listener func()) { e.confirmed.Listen(listener) }

// OnTailChange calls listener when the held tail may have grown or shrunk.
func (e *events) OnTailChange(listener func()) { e.tailChanged.Listen(listener) }

// OnFlush tells listener how long each flush of WAL took. It must not use the log, whose locks may be held.
func (e *events) OnFlush(listener func(took time.Duration)) { e.flushTimed.Listen(listener) }

// OnDelay tells listener how long the WAL that comes next has been held back, to be batched.
func (e *events) OnDelay(listener func(delay time.Duration)) { e.delayed.Listen(listener) }

// BeforeFork tells listener where the log is about to be cut back to.
func (e *events) BeforeFork(listener func(at wal.LSN)) { e.forking.Listen(listener) }

// AfterFork tells listener where the log was cut back to.
func (e *events) AfterFork(listener func(at wal.LSN)) { e.forked.Listen(listener) }

// OnFence calls listener once a handover has fenced the log.
func (e *events) OnFence(listener func()) { e.fenced.Listen(listener) }

// OnUnfence calls listener once the fence is lifted.
func (e *events) OnUnfence(listener func()) { e.unfenced.Listen(listener) }
