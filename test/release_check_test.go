//go:build release

package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestReleaseTapIsTooOldForAhead(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	tap := bed.Tap("tap", primary, testbed.Binary(bed.ReleasedWalproxy()))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap), testbed.Ahead(), testbed.Stopped())
	requireCheck(bed, proxy.Daemon, nil, "warning +tap .*too old to send a horizon")
}
