package ack

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// fakeCrowd is many clients that share one xmin.
type fakeCrowd struct {
	fakeClients
	size  int
	looks atomic.Int64
}

func (c *fakeCrowd) EachXmins(visit func(slots.Xmins, string)) {
	c.looks.Add(1)
	for range c.size {
		c.fakeClients.EachXmins(visit)
	}
}

func TestACrowdsFeedbackSharesTheLooksAtItsXmins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, crowd, primary := fixture.New(t), &fakeCrowd{size: 2000}, new(fakePrimary)
		acker := New(f.Settings, f.Store, crowd, f.Logger)
		acker.Attach(primary.upstream())
		f.Go(NewFeedback(acker, new(fakeClients), crowd).Run)
		const oldest = 500
		for n := range uint64(2000) {
			crowd.xmin.Store(oldest + 1999 - n)
			crowd.xminsChanged.Fire()
			time.Sleep(50 * time.Microsecond)
		}
		time.Sleep(5 * time.Millisecond)
		synctest.Wait()
		primary.mu.Lock()
		defer primary.mu.Unlock()
		if looks, last := crowd.looks.Load(), primary.xmins[len(primary.xmins)-1]; looks > 50 || last != oldest {
			t.Errorf("after %d looks, the primary was told xmin %d", looks, last)
		}
	})
}
