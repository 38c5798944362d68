package health

import (
	"context"
	"strings"

	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/status"
)

// TopicPatroni is the topic of a recipe that has drifted since attach.
const TopicPatroni = "patroni"

// readDynamic returns Patroni's dynamic configuration, or nil without Patroni.
func (s Survey) readDynamic(ctx context.Context) (*patroni.Config, error) {
	if s.Patroni == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	dynamic, err := s.Patroni.Config(ctx)
	if err != nil {
		return nil, err
	}
	return &dynamic, nil
}

func inspectRecipe(dynamic *patroni.Config, proxies []Proxy) *patroni.Verdict {
	if dynamic == nil {
		return nil
	}
	var known []patroni.Proxy
	for _, p := range proxies {
		if p.Name != "" && p.Slot != "" {
			known = append(known, patroni.Proxy{Name: p.Name, Slot: p.Slot})
		}
	}
	return new(patroni.Inspect(*dynamic, known))
}

// onlyFansOut reports a cluster in which Patroni's own synchronous_mode keeps commits safe.
func (f Facts) onlyFansOut() bool {
	return f.Recipe != nil && f.Recipe.SynchronousMode && !f.Recipe.Attached
}

func (j *judgement) judgeRecipe() {
	if j.PatroniErr != nil {
		j.warn("servers", "Patroni's members and recipe are not known for sure: %v", j.PatroniErr).
			fix("start Patroni, or correct the patroni section")
	}
	if j.Recipe == nil || j.onlyFansOut() {
		return
	}
	for _, finding := range j.Recipe.Drift {
		text, step := splitStep(finding.Text)
		switch {
		case !j.Recipe.Attached:
			j.warn("handover", "%s", text).fix("%s", step)
		case !finding.Unsafe:
			j.warn(TopicPatroni, "%s", text).fix("%s", step)
		default:
			j.fail(TopicPatroni, "%s", text).fix("%s", step)
			if j.health.Verdict == status.Sound || j.health.Verdict == status.Unknown {
				j.conclude(status.Unprotected, "%s", text)
			}
		}
	}
}

// splitStep parts a finding of package patroni, which ends in a colon and the step that mends it.
func splitStep(finding string) (text, step string) {
	at := strings.LastIndex(finding, ": ")
	if at < 0 {
		return finding, "run `walproxy patroni attach` again"
	}
	return finding[:at], finding[at+len(": "):]
}
