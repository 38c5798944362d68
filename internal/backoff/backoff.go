// Package backoff is how walproxy waits: for a while, and for ever longer between attempts.
package backoff

import (
	"context"
	"time"
)

// Sleep waits for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Delay is the pause between attempts. It doubles from First up to Longest.
type Delay struct {
	First, Longest time.Duration

	last time.Duration
}

// Next returns the pause to take now.
func (d *Delay) Next() time.Duration {
	d.last = min(max(d.First, 2*d.last), d.Longest)
	return d.last
}

// Reset starts again from First.
func (d *Delay) Reset() { d.last = 0 }
