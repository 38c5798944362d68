package proxy

// This file is `walproxy join --force`: one life ends, its log is set aside, and
// the next begins. The ports stay open, and clients that come meanwhile wait.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// evictionDelay is how long a client has to hear that the life has ended, before its socket is closed.
const evictionDelay = time.Second

// leaveKey finds, in a client's context, the function by which it outlasts its life.
type leaveKey struct{}

// admit has the current life serve a client, or else the next.
func (s *Server) admit(ctx context.Context, conn *pgserver.Conn) {
	l := s.current.Load()
	for !l.inUse.TryRLock() {
		select {
		case <-ctx.Done():
			conn.Goodbye(ctx, nil)
			return
		case <-l.replaced:
			l = s.current.Load()
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopEvicting := context.AfterFunc(l.running, func() {
		cancel()
		time.AfterFunc(evictionDelay, func() { _ = conn.NetConn().Close() })
	})
	leave := sync.OnceFunc(func() {
		stopEvicting()
		l.inUse.RUnlock()
	})
	defer leave()
	l.handle(context.WithValue(ctx, leaveKey{}, leave), conn)
}

// startAgain is the console's JOIN FORCE. It returns once the next life serves.
func (l *life) startAgain(ctx context.Context) (outcome string, err error) {
	err = l.follower.MayGoOn() // a healthy proxy keeps its connection
	if err == nil {
		err = l.follower.WhilePaused(func(paused follow.Paused) error {
			if err := paused.ProveDeadEnd(ctx); err != nil {
				return err
			}
			leave, _ := ctx.Value(leaveKey{}).(func())
			leave()
			l.end()
			return nil
		})
	}
	if err != nil {
		return "", keepsLog(err)
	}
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case <-l.replaced:
		return l.outcome, l.refusal
	}
}

func keepsLog(why error) error { return refuse("the log stays, since it may yet go on: %v", why) }

// runLives runs one life after another, until ctx ends or one fails.
func (s *Server) runLives(ctx context.Context) error {
	for {
		l := s.current.Load()
		stop := context.AfterFunc(ctx, l.end)
		err := l.run()
		stop()
		if err != nil || ctx.Err() != nil {
			return err
		}
		if err := l.retire(); err != nil {
			return err
		}
		next := s.wire()
		if err := next.open(); err != nil {
			return err
		}
		s.current.Store(next)
		close(l.replaced)
	}
}

// retire closes a life that has ended, and sets its log aside. After a refusal,
// the next life opens the same log. An error stops the proxy.
func (l *life) retire() error {
	log, err := l.store.Log()
	if err != nil {
		return err
	}
	if log.State().Fenced {
		l.refusal = keepsLog(errors.New("a handover has just fenced it"))
		return l.close()
	}
	// Setting aside frees no space, and the new log needs some.
	if err := log.DropSpares(); err != nil {
		l.logger.Warn("cannot remove the segment files that were made ahead of need", zap.Error(err))
	}
	if err := l.close(); err != nil {
		return err
	}
	directory, err := l.store.SetAside()
	if disk.IsFailedSync(err) {
		return err
	}
	if err != nil {
		l.refusal = store.ClientError(fmt.Errorf("cannot set the log aside: %w", err))
		return nil
	}
	state := log.State()
	l.outcome = fmt.Sprintf("the log, with WAL from %s to %s on timeline %d, is set aside in %s; "+
		"the proxy starts a new one, as a learner", state.Oldest, state.Received, state.Timeline, directory)
	l.logger.Warn("started again by an operator", zap.String("outcome", l.outcome))
	return nil
}
