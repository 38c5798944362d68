// Package archive copies the log's complete files to S3 or to a command, and
// reads them back from S3 or through another command.
//
// An Archiver decides what is due and stores its progress. A Store is a prefix
// in a bucket, in the format that docs/formats.md describes; a Cache serves it,
// and what restore_command gives, to clients. Nothing here runs on the commit
// path, or holds a lock that it needs.
package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	pollInterval = 200 * time.Millisecond
	// A failed file is tried again for ever, with pauses that double up to this.
	maxRetryPause = 10 * time.Second
)

// destination is where files go. Both methods may be repeated, as after a crash.
type destination interface {
	// claim comes before each round of files, and makes sure that they belong there.
	claim(context.Context, wal.Layout) error
	put(context.Context, wal.Layout, file) error
}

// Archiver sends a log's files to one destination.
type Archiver struct {
	// Cache reads the archive back. It is nil with neither S3 nor a restore_command.
	Cache *Cache

	to       destination // nil with a restore_command alone
	claiming sync.Mutex  // the sender and the mender both claim
	parallel int
	stored   progressFile
	logger   *zap.Logger

	mu     sync.Mutex
	report status.Archive
}

// New loads the progress stored in dir, which no other Archiver may be running on. It contacts nobody.
func New(settings config.Archive, dir disk.Dir, logger *zap.Logger) (*Archiver, error) {
	a := &Archiver{logger: logger, stored: progressFile{dir: dir, logger: logger, start: settings.StartLSN}}
	var restore *restoreCommand
	if settings.RestoreCommand != "" {
		restore = newRestoreCommand(shell{string(settings.RestoreCommand), settings.CommandTimeout, dir})
		a.Cache = newCache(nil, restore, logger)
	}
	if !settings.Enabled() {
		a.report.Destination = status.NoDestination
		return a, nil
	}
	if settings.S3 == nil {
		a.to = &command{shell: shell{string(settings.Command), settings.CommandTimeout, dir}, logger: logger}
		a.parallel = 1
		a.report.Destination = "command"
		return a, a.stored.load(a.report.Destination)
	}
	store, err := NewStore(settings.S3)
	if err != nil {
		return nil, err
	}
	a.to = &probedStore{Store: store, logger: logger}
	a.parallel = settings.S3.Uploads
	a.report.Destination = store.String()
	a.Cache = newCache(store, restore, logger)
	return a, a.stored.load(store.String() + " at " + settings.S3.Endpoint)
}

// Needed returns the oldest position that retention must keep for the archive.
func (a *Archiver) Needed(log *buffer.Log) wal.LSN {
	if a.to == nil {
		return math.MaxUint64
	}
	return a.stored.current.Load().needed(log.Layout(), log.History())
}

// Run archives until ctx ends, and fills gaps through fetch. It fails only when a flush in the data directory has.
func (a *Archiver) Run(ctx context.Context, log *buffer.Log, fetch Fetch) error {
	if a.to == nil {
		return nil
	}
	if c, isCommand := a.to.(*command); isCommand {
		defer c.endChildren()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.send(ctx, log) })
	group.Go(func() error { return (&mender{Archiver: a, log: log, fetch: fetch}).run(ctx) })
	group.Go(func() error { // notices a gap at once, even while the destination hangs
		for backoff.Sleep(ctx, pollInterval) {
			if _, _, err := a.stored.update(log); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// send begins with one file, and again after a failure, so that a conflict is
// met before later names have been taken.
//
// Each round asks what is due, claims the destination, sends the files side by
// side, and stores those that went before the first failure. A failure of the
// destination is reported and retried. Only one of the data directory is returned.
func (a *Archiver) send(ctx context.Context, log *buffer.Log) error {
	healthy := false
	pause := backoff.Delay{First: pollInterval, Longest: maxRetryPause}
	for ctx.Err() == nil {
		p, v, err := a.stored.update(log)
		if err != nil {
			return err
		}
		limit := 1
		if healthy {
			limit = a.parallel
		}
		jobs := p.due(v, limit)
		if healthy && len(jobs) == 0 {
			backoff.Sleep(ctx, pollInterval)
			continue
		}
		failure := a.claim(ctx, v.layout)
		if failure == nil {
			var finished []job
			finished, failure = a.sendAll(ctx, log, v, jobs)
			if _, _, err := a.stored.update(log, finished...); err != nil {
				return err
			}
		}
		if errors.Is(failure, errForked) {
			failure = nil
		}
		if ctx.Err() == nil {
			a.noteOutcome(failure)
		}
		healthy = failure == nil
		if healthy {
			pause.Reset()
		} else {
			backoff.Sleep(ctx, pause.Next())
		}
	}
	return nil
}

// sendAll runs jobs side by side, and returns those before the first failure.
func (a *Archiver) sendAll(ctx context.Context, log *buffer.Log, v view, jobs []job) ([]job, error) {
	failures := make([]error, len(jobs))
	var running sync.WaitGroup
	for i, j := range jobs {
		running.Go(func() { failures[i] = a.sendOne(ctx, log, v, j) })
	}
	running.Wait()
	for i, err := range failures {
		if err != nil {
			return jobs[:i], fmt.Errorf("%s: %w", jobs[i].name, err)
		}
	}
	return jobs, nil
}

func (a *Archiver) sendOne(ctx context.Context, log *buffer.Log, v view, j job) error {
	f := file{
		name:    j.name,
		size:    v.layout.SegmentSize,
		length:  int64(j.to - j.from),
		content: logRange{log: log, timeline: v.history.Timeline, start: j.from},
	}
	if isHistory(j.name) {
		content, err := log.HistoryFile(j.timeline)
		if errors.Is(err, fs.ErrNotExist) { // a number that the upstream has no file for
			return nil
		} else if err != nil {
			return err
		}
		size := int64(len(content))
		f = file{name: j.name, size: size, length: size, content: bytes.NewReader(content)}
	}
	return a.put(ctx, v.layout, f)
}

func (a *Archiver) claim(ctx context.Context, layout wal.Layout) error {
	a.claiming.Lock()
	defer a.claiming.Unlock()
	return a.to.claim(ctx, layout)
}

func (a *Archiver) put(ctx context.Context, layout wal.Layout, f file) error {
	if err := a.to.put(ctx, layout, f); err != nil {
		return err
	}
	a.logger.Debug("archived a file", zap.String("file", f.name))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Files++
	a.report.LastFile = f.name
	a.report.LastTime = time.Now()
	return nil
}

func (a *Archiver) isFailing() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.report.Error != ""
}

func (a *Archiver) noteOutcome(failure error) {
	a.mu.Lock()
	wasFailing := a.report.Error != ""
	a.report.Error = ""
	if failure != nil {
		a.report.Error = failure.Error()
		a.report.Failures++
	}
	a.mu.Unlock()
	if failure != nil {
		a.logger.Error("cannot archive; the WAL is kept, up to buffer.max_size", zap.Error(failure))
	} else if wasFailing {
		a.logger.Info("archiving works again")
	}
}

// Status describes the archive. log is nil until the proxy has one.
func (a *Archiver) Status(log *buffer.Log) *status.Archive {
	a.mu.Lock()
	report := a.report
	a.mu.Unlock()
	report.Gaps = []status.ArchiveGap{}
	report.Corrupt = []string{}
	if a.to != nil {
		a.describeProgress(&report, log)
	}
	if c := a.Cache; c != nil {
		if c.store != nil && log != nil {
			report.Destination = c.store.For(log.Layout().SystemID).String()
		}
		report.ServedBytes = c.servedBytes.Load()
		report.ReadFailures = c.failures.Load()
		report.Corrupt = c.corruptObjects()
	}
	return &report
}

func (a *Archiver) describeProgress(report *status.Archive, log *buffer.Log) {
	p := a.stored.current.Load()
	report.Gaps = append(report.Gaps, p.Gaps...)
	report.Began = status.LSN(p.Began)
	report.Continuity = p.Continuity
	if report.SearchError != "" {
		report.Continuity = status.ContinuityUnknown
	}
	if log == nil {
		return
	}
	v := a.stored.view(log)
	next := p.needed(v.layout, v.history)
	report.Archived = status.LSN(next)
	report.LagBytes = uint64(v.sealed - min(v.sealed, max(next, v.oldest)))
	if p.awaitsStart(v) {
		report.Error = fmt.Sprintf("archive.start_lsn %s is ahead of the log, which ends at %s", a.stored.start, v.mark)
	}
}
