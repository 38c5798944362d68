package follow

import (
	"fmt"
	"strings"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
)

// poll is the latest answer of each host.
type poll struct {
	hosts  []connstring.Host
	latest map[connstring.Host]answer
}

func (p poll) isComplete() bool {
	for _, host := range p.hosts {
		if _, heard := p.latest[host]; !heard {
			return false
		}
	}
	return true
}

// best returns the host to follow, or an error that says what is wrong with each.
// The promotion of a host that is not wanted comes first, as a newerPrimary.
func (p poll) best(ours lineage.Lineage) (connstring.Host, error) {
	var usable, preferred []lineage.Candidate
	var reasons hostErrors
	for _, host := range p.hosts {
		a, heard := p.latest[host]
		switch {
		case !heard:
			reasons = append(reasons, fmt.Errorf("%s has not answered", host))
		case a.err != nil:
			reasons = append(reasons, a.err)
		case a.supersedes:
			return connstring.Host{}, newerPrimary{a.candidate}
		case a.unwanted != nil:
			reasons = append(reasons, a.unwanted)
		case a.isLastResort, a.candidate.FailedProof:
			usable = append(usable, a.candidate)
		default:
			preferred = append(preferred, a.candidate)
		}
	}
	if len(preferred) > 0 {
		usable = preferred
	}
	if len(usable) == 0 {
		return connstring.Host{}, fmt.Errorf("no host can be followed: %w", reasons)
	}
	return usable[ours.Best(usable)].Host, nil
}

// hostErrors is errors.Join on one line.
type hostErrors []error

func (e hostErrors) Unwrap() []error { return e }

func (e hostErrors) Error() string {
	var texts []string
	for _, err := range e {
		texts = append(texts, err.Error())
	}
	return strings.Join(texts, "; ")
}
