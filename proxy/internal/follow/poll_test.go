package follow

import (
	"errors"
	"testing"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
)

func TestAPollPicksTheNewestTimelineOrSaysWhatIsWrongWithEachHost(t *testing.T) {
	a, b, c := connstring.Host{Name: "a"}, connstring.Host{Name: "b"}, connstring.Host{Name: "c"}
	heard := poll{hosts: []connstring.Host{a, b, c}, latest: map[connstring.Host]answer{}}
	onTimeline := func(host connstring.Host, timeline uint32) {
		candidate := lineage.Candidate{Host: host}
		candidate.History.Timeline = timeline
		heard.latest[host] = answer{host: host, candidate: candidate}
	}
	heard.latest[a] = answer{host: a, err: errors.New("a is in recovery")}
	const want = "no host can be followed: a is in recovery; b:0 has not answered; c:0 has not answered"
	if _, err := heard.best(lineage.Lineage{}); err == nil || err.Error() != want || heard.isComplete() {
		t.Errorf("got %v", err)
	}
	onTimeline(b, 1)
	onTimeline(c, 2)
	if host, err := heard.best(lineage.Lineage{}); host != c || !heard.isComplete() {
		t.Errorf("chose %s, %v", host, err)
	}
}
