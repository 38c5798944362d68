//go:build release

package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestReleaseIsNeverTrustedAhead(t *testing.T) {
	bed := parallelBed(t)
	released := testbed.Binary(bed.ReleasedWalproxy())
	primary := bed.Primary("primary", smallSegments, slowDisk(bed))
	walsender := bed.Link(primary, 0)
	withOldTap := bed.Proxy("proxy", walsender, testbed.WithTap(bed.Tap("oldtap", primary, released)), testbed.Ahead())
	oldNear := bed.Proxy("near", walsender, released, testbed.WithTap(bed.Tap("newtap", primary)),
		testbed.Set("synchronous_standby_names", "far"))
	far := bed.Proxy("far", oldNear, testbed.Ahead())

	for name, proxy := range map[string]*testbed.Proxy{"proxy": withOldTap, "near": far} {
		primary.MakeSynchronous(name)
		primary.WriteWAL(1)
		requireEarlyBytes(bed, primary, proxy)
		waitForMark(bed, proxy, primary)
		waitForAheadReason(proxy, "has sent no horizon")
		walsender.StallFromTarget()
		requireCommitWaits(bed, primary, walsender.Restore)
	}
}
