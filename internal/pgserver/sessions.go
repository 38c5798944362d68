package pgserver

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

// A Right returns why a user may not go on with a session, or nil.
type Right func(config.User) error

// session is the part of a Conn by which others see it and end it.
type session struct {
	server *Server
	since  time.Time
	// cancel ends the handler's context, and gone is closed once the handler has returned.
	cancel context.CancelCauseFunc
	gone   chan struct{}

	ending   atomic.Bool
	activity atomic.Value // a string
	right    atomic.Pointer[Right]
}

// Sessions returns every client that is logged in, local ones too, oldest first.
func (s *Server) Sessions() []*Conn {
	s.registry.mu.Lock()
	all := slices.Collect(maps.Values(s.registry.conns))
	s.registry.mu.Unlock()
	slices.SortFunc(all, func(a, b *Conn) int { return a.since.Compare(b.since) })
	return all
}

// Since is when the client connected.
func (c *Conn) Since() time.Time { return c.since }

// SetActivity says what the session is doing, for whoever lists it.
func (c *Conn) SetActivity(activity string) { c.activity.Store(activity) }

// Activity is empty until SetActivity.
func (c *Conn) Activity() string {
	activity, _ := c.activity.Load().(string)
	return activity
}

// Require ends the session once its user lacks a right: now, or under a later policy.
func (c *Conn) Require(right Right) {
	c.right.Store(&right)
	c.review()
}

// review ends a session that the policy in force no longer allows. Whoever changes the list, the
// policy or a right calls it afterwards, so no session slips between two of them.
func (c *Conn) review() {
	if c.Local {
		return
	}
	account, known := c.server.policy.Load().accounts[c.User.Name]
	if !known {
		c.End(Errorf(pgerrcode.AdminShutdown,
			"terminating connection because user %q is no longer in the configuration", c.User.Name))
	} else if right := c.right.Load(); right != nil {
		if lack := (*right)(account.user); lack != nil {
			c.End(lack)
		}
	}
}

// End ends the handler's context with a hang-up as its cause, and closes the
// socket a second later if it must. It does not wait. The first reason counts.
func (c *Conn) End(reason error) {
	if c.ending.Swap(true) {
		return
	}
	c.cancel(HangUp(reason))
	c.server.log.Warn("disconnecting a client", zap.Uint32("client", c.ID), zap.String("user", printable(c.User.Name)),
		zap.String("application_name", c.ApplicationName()), zap.String("address", c.Address()),
		zap.NamedError("reason", reason))
}

// AwaitEnd waits until a session that End was called on has left the list. For any other it returns at once.
func (c *Conn) AwaitEnd(ctx context.Context) error {
	if !c.ending.Load() {
		return nil
	}
	select {
	case <-c.gone:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// cancelLeftovers stops what an ended session has left running elsewhere, such as a query upstream.
func (c *Conn) cancelLeftovers() {
	if onCancel := c.onCancel.Load(); c.ending.Load() && onCancel != nil && *onCancel != nil {
		(*onCancel)()
	}
}
