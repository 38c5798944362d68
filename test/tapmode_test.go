package test

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestAutoModeKeepsATapThatPays(t *testing.T) {
	bed := parallelBed(t)
	const (
		flush  = 10 * time.Millisecond // a hundred times the gain that makes a tap worth its cost
		rounds = 10                    // four poor ones in a row would rest it
	)
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", flush)))
	tap := bed.Tap("tap", primary)
	proxy := bed.Proxy("proxy", primary, testbed.On(bed.Disk("proxy-disk", flush)),
		testbed.Set("upstream.tap", tap.Addr()), testbed.Set("upstream.tap_mode", "auto"))
	primary.MakeSynchronous("proxy")
	proxy.WaitFor("the tap", isTapping)
	primary.StartLoad("load", 1, 1000)

	// Each round of judging publishes a new mean. A rest lasts for seconds, so none slips between two looks.
	gains := map[float64]bool{}
	bed.Until("the tap to be judged again and again", func() bool {
		gain := bed.Scrape(proxy.Admin)["walproxy_early_gain_seconds"]
		if proxy.Status().Tap.State == "resting" {
			t.Fatalf("the tap rests, with a gain of %g s", gain)
		}
		gains[gain] = true
		return len(gains) > rounds
	})
	if s := proxy.Status(); !isTapping(s) || s.EarlyBytes == 0 {
		t.Errorf("the tap is not in use: %+v", s)
	}
}

func TestAutoModeRestsTheTapOnlyWhileItDoesNotPay(t *testing.T) {
	bed := parallelBed(t)
	const flush = 5 * time.Millisecond
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", flush)))
	tapLink := bed.Link(bed.Tap("tap", primary), 40*flush) // early bytes always come late
	proxy := bed.Proxy("proxy", primary, testbed.On(bed.Disk("proxy-disk", flush)),
		testbed.Set("upstream.tap", tapLink.Addr()))
	primary.StartLoad("load", 2, 1000)
	proxy.WaitFor("the tap to rest", func(s testbed.Status) bool { return s.Tap.State == "resting" })
	if reason := proxy.Status().Tap.Reason; reason == "" {
		t.Error("the status does not say why")
	}

	tapLink.SetRoundTrip(0)
	before := proxy.Status().EarlyBytes
	proxy.WaitFor("the tap to be used again", func(s testbed.Status) bool {
		return s.Tap.State == "streaming" && s.EarlyBytes > before
	})
}

func TestAutoModeCountsTheGainOfAcknowledgingAhead(t *testing.T) {
	bed := parallelBed(t)
	const delay = 20 * time.Millisecond // of the primary's flush and of the round trip; the proxy's flush has none
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", delay)))
	tap := bed.Link(bed.Tap("tap", primary), delay)
	proxy := bed.Proxy("proxy", bed.Link(primary, delay), testbed.Set("upstream.tap", tap.Addr()), testbed.Ahead())
	primary.MakeSynchronous("proxy")
	primary.StartLoad("load", 1, 1000)
	bed.Until("the round trip to count as a gain", func() bool {
		return bed.Scrape(proxy.Admin)["walproxy_early_gain_seconds"] > delay.Seconds()/4
	})
	proxy.WaitUntilAhead(primary)
	requireCLI(bed, proxy, `saves a commit \d`, "status")
}
