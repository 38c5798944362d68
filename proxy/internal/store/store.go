// Package store is the proxy's data directory. A new proxy has no log until it
// first reaches its upstream, and this is the one place that knows it.
//
// Every change to the log goes through Log, which tells the parts that listen.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/settings"
)

// ErrNoLog is what a proxy answers until its log has been created.
var ErrNoLog = pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
	"this proxy has never reached its upstream, and holds no WAL")

// Store is one data directory. It has no lock: each field is replaced whole.
type Store struct {
	events
	Dir disk.Dir
	IO  iostat.Table
	// Instance tells one proxy under two names from two proxies.
	Instance string

	settings *settings.Live
	logger   *zap.Logger
	flushes  prometheus.Histogram
	// keepsEarlierName is as it was at the start, since a reload renames no proxy.
	keepsEarlierName bool

	log      atomic.Pointer[Log]
	hasLog   chan struct{} // closed once log is set
	cluster  atomic.Pointer[Cluster]
	lastHost atomic.Pointer[string]
	isClosed atomic.Bool
	former   formerLogs // set by Open
}

// New does not touch the directory.
func New(live *settings.Live, logger *zap.Logger) *Store {
	return &Store{
		Dir:      disk.Dir(live.Get().DataDir),
		Instance: rand.Text(),
		settings: live,
		logger:   logger,
		flushes:  metrics.NewHistogram("flush_seconds", "Each flush of WAL."),
		hasLog:   make(chan struct{}),

		keepsEarlierName: live.Get().Upstream.KeepsEarlierName(),
	}
}

// Logger is for the parts that keep files of their own in the directory.
func (s *Store) Logger() *zap.Logger { return s.logger }

// Options say how the log is kept.
func (s *Store) Options() buffer.Options {
	file := s.settings.Get()
	return buffer.Options{
		FS:       s.Dir,
		Logger:   s.logger,
		IO:       &s.IO,
		Memory:   int64(file.Buffer.Memory),
		DirectIO: file.Buffer.DirectIO,
		Learner:  true,
		OnFlush:  s.timeFlush,
	}
}

func (s *Store) timeFlush(took time.Duration) {
	s.flushes.Observe(took.Seconds())
	s.flushTimed.Fire(took)
}

// Open loads what the directory holds, if anything. The caller has locked it.
func (s *Store) Open() error {
	var err error
	s.former, err = loadFormer(s.Dir)
	if err != nil {
		return err
	}
	log, err := buffer.Open(s.Options())
	if errors.Is(err, buffer.ErrEmpty) {
		if s.settings.Get().Buffer.DirectIO { // a refusal is better heard now than at the first commit
			return disk.CheckDirect(s.Dir)
		}
		return nil
	}
	if err != nil {
		return err
	}
	s.loadCluster()
	s.loadLastHost()
	s.adopt(log)
	return nil
}

// Create starts the log of a directory that has none.
func (s *Store) Create(layout wal.Layout, timeline uint32, start wal.LSN, histories map[uint32][]byte) (*Log, error) {
	return s.CreateWith(buffer.Standing{}, layout, timeline, start, histories)
}

// CreateWith is Create for a log that takes over the promises of a former one.
func (s *Store) CreateWith(
	inherited buffer.Standing, layout wal.Layout, timeline uint32, start wal.LSN, histories map[uint32][]byte,
) (*Log, error) {
	options := s.Options()
	options.Inherited = inherited
	log, err := buffer.Create(options, layout, timeline, start, histories)
	if err != nil {
		return nil, fmt.Errorf("creating the log in %s: %w", s.Dir, err)
	}
	return s.adopt(log), nil
}

func (s *Store) adopt(opened *buffer.Log) *Log {
	log := &Log{Log: opened, events: &s.events}
	s.log.Store(log)
	close(s.hasLog)
	return log
}

// Close flushes the log, if there is one. All that uses it must have stopped.
func (s *Store) Close() error {
	s.isClosed.Store(true)
	if log := s.log.Load(); log != nil {
		return log.Close()
	}
	return nil
}

// IsClosed reports that Close has been called.
func (s *Store) IsClosed() bool { return s.isClosed.Load() }

// Log returns the log, or ErrNoLog.
func (s *Store) Log() (*Log, error) {
	if log := s.log.Load(); log != nil {
		return log, nil
	}
	return nil, ErrNoLog
}

// HasLog reports whether the log has been created.
func (s *Store) HasLog() bool { return s.log.Load() != nil }

// WithLog waits until there is a log, and then calls run. It returns nil if ctx ends first.
func (s *Store) WithLog(ctx context.Context, run func(context.Context, *Log) error) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.hasLog:
		return run(ctx, s.log.Load())
	}
}

// Run does the log's background work until ctx ends or the log fails.
func (s *Store) Run(ctx context.Context) error {
	return s.WithLog(ctx, func(ctx context.Context, log *Log) error {
		return log.Run(ctx, s.progressed.Fire)
	})
}

// CanServe reports whether the directory holds all that a client must be told.
func (s *Store) CanServe() bool { return s.HasLog() && s.cluster.Load() != nil }

// IsFenced reports whether a handover has fenced the log.
func (s *Store) IsFenced() bool {
	log := s.log.Load()
	return log != nil && log.State().Fenced
}

// Lineage is what an upstream must continue. Without a log, any will do.
func (s *Store) Lineage() lineage.Lineage {
	log := s.log.Load()
	if log == nil {
		return lineage.Lineage{}
	}
	return s.lineageOf(log, log.State())
}

func (s *Store) lineageOf(log *Log, state buffer.State) lineage.Lineage {
	return lineage.Lineage{
		SystemID:  log.Layout().SystemID,
		History:   log.History(),
		Confirmed: state.Confirmed,
		Standing:  state.Standing,
		LastHost:  s.LastHost(),
	}
}

// Collect reports what cannot be computed from a status document.
func (s *Store) Collect(m *metrics.Scrape) { m.Histogram(s.flushes) }

// ClientError gives a failure of the store its SQLSTATE.
func ClientError(err error) error {
	if disk.IsDamage(err) {
		return pgserver.Errorf(pgerrcode.DataCorrupted, "%v", err)
	}
	return pgserver.Errorf(pgerrcode.IOError, "%v", err)
}
