package follow

// This file fills a gap: WAL that the log needs next, and that the upstream no
// longer has. Nothing is acknowledged meanwhile. Afterwards the upstream must
// still prove that it continues the log, as on any connection.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// A gap that nobody could fill is tried less and less often, since each try may run a restore_command.
const (
	firstFillRetry   = 250 * time.Millisecond
	longestFillRetry = 10 * time.Second
)

var (
	errGone   = errors.New("is gone from the upstream")
	errFilled = errors.New("filled part of a gap, and will ask the upstream again")
)

// isGap reports an upstream that lacks the WAL to go on with, or even that to compare.
func isGap(err error) bool { return errors.Is(err, errGone) || errors.Is(err, lineage.ErrGone) }

// fillRetries paces the tries at one gap. Whoever has the turn may use it.
type fillRetries struct {
	delay backoff.Delay
	next  time.Time
	// failure is that of the last try.
	failure error
}

// gap is one try at filling one.
type gap struct {
	follower *Follower
	log      *store.Log
	// conn is to the upstream.
	conn     *pgclient.Conn
	upstream lineage.Candidate
}

// fill returns errFilled if the log has got further, and otherwise cause with what was tried.
func (f *Follower) fill(ctx context.Context, host connstring.Host, cause error) error {
	log, err := f.store.Log()
	if err != nil {
		return cause
	}
	if time.Now().After(f.fills.next) {
		before := log.State()
		f.fills.failure = f.tryToFill(ctx, host, log)
		log.Flush()
		if after := log.State(); after.Confirmed != before.Confirmed || after.Timeline != before.Timeline {
			f.fills.delay.Reset()
			return errFilled
		}
		f.fills.next = time.Now().Add(f.fills.delay.Next())
	}
	// As text, since only the cause says what kind of end this is.
	return fmt.Errorf("%w; %s", cause, fmt.Sprint(f.fills.failure))
}

// tryToFill asks each proxy of the group, and then the archive. It returns why none had the WAL.
func (f *Follower) tryToFill(ctx context.Context, host connstring.Host, log *store.Log) error {
	setup, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := f.hosts.dialAside(setup, host)
	if err != nil {
		return err
	}
	defer conn.Close()
	upstream, err := f.hosts.examine(setup, conn)
	if err != nil {
		return err
	}
	g := gap{follower: f, log: log, conn: conn, upstream: upstream}
	var reasons hostErrors
	for _, member := range f.settings.Get().Members {
		err := g.fillFromPeer(ctx, member)
		if err == nil {
			return nil
		}
		if !errors.Is(err, errSelf) {
			reasons = append(reasons, err)
		}
	}
	if err := g.fillFromArchive(ctx); err != nil {
		return fmt.Errorf("nobody can fill the gap: %w", append(reasons, err))
	}
	return nil
}

// open proves the upstream, whose WAL theirs reads, and takes the forks that the log has reached.
// It returns a feed, and how far that may go on the log's timeline.
func (g gap) open(ctx context.Context, theirs lineage.Digest) (feed *store.Feed, limit wal.LSN, err error) {
	f := g.follower
	proof, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	shared, err := f.store.Lineage().Prove(proof, g.log.WAL(), g.upstream, theirs)
	if err != nil {
		return nil, 0, err
	}
	path, err := f.enter(ctx, g.conn, g.log, g.upstream, shared)
	if err != nil {
		return nil, 0, err
	}
	feed, err = g.log.Follow()
	if err != nil {
		return nil, 0, err
	}
	feed.SetLossPolicy(f.lossPolicy(path))
	limit, hasEnded := g.upstream.History.Shared(g.log.History().Timeline)
	if !hasEnded {
		limit = g.upstream.Flushed
	}
	return feed, limit, nil
}

// announce is called once a source has delivered WAL that the log lacked.
func (g gap) announce(source string, from wal.LSN) {
	g.follower.state.filling(source)
	g.follower.logger.Warn("filling a gap with WAL that the upstream no longer has",
		zap.String("source", source), zap.Stringer("from", from))
}

// filler passes one source's WAL to a feed.
type filler struct {
	gap
	feed   *store.Feed
	source string
	// began is the log's confirmed position at the start, and next is where the feed goes on.
	began, next wal.LSN
}

func (g gap) newFiller(feed *store.Feed, source string) *filler {
	return &filler{gap: g, feed: feed, source: source, began: g.log.State().Confirmed, next: feed.Start()}
}

func (f *filler) hasFilled() bool { return f.next > f.began }

func (f *filler) add(at wal.LSN, data []byte) error {
	if err := f.feed.Flushed(at, data); err != nil {
		return err
	}
	hadFilled := f.hasFilled()
	f.next = at + wal.LSN(len(data))
	if f.hasFilled() && !hadFilled {
		f.announce(f.source, f.began)
	}
	return nil
}
