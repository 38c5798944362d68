package buffer

import (
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/clock"
)

// defaultMemory holds four segments of PostgreSQL's usual size.
const defaultMemory = 64 << 20

// Options say where and how a log is kept. Only FS must be set.
type Options struct {
	// FS is the data directory, usually a Dir. The caller holds its lock.
	FS FS
	// Clock paces Run. The default is the machine's.
	Clock Clock
	// Logger hears of recovery, retractions, forks and damage. The default is silent.
	Logger *zap.Logger
	// IO, if set, counts the log's reads, writes and flushes.
	IO *IOTable
	// Memory is the ring's size in bytes. The default is 64 MB.
	Memory int64
	// DirectIO writes WAL past the page cache.
	DirectIO bool
	// Learner says that an earlier log may have made promises in this one's name.
	// One that is created, or whose mark Repair rebuilds, then starts out Learning.
	Learner bool
	// Inherited is the standing with which Create starts a log, if it is known what an earlier one promised.
	Inherited Standing
	// OnFlush, if set, learns how long each flush of WAL took.
	OnFlush func(time.Duration)
}

func (o Options) withDefaults() Options {
	if o.Clock == nil {
		o.Clock = clock.System{}
	}
	if o.Logger == nil {
		o.Logger = zap.NewNop()
	}
	if o.IO == nil {
		o.IO = new(IOTable)
	}
	if o.Memory == 0 {
		o.Memory = defaultMemory
	}
	return o
}
