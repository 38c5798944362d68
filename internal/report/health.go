package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/status"
)

// mostStandbys keeps a large fan-out on one screen.
const mostStandbys = 20

// Health describes a group: the verdict, its problems, and then its servers, proxies and standbys.
func Health(group status.Health, standbys []status.Standby) string {
	verdict := [][]string{
		{strings.ToUpper(group.Verdict), group.Summary},
		{"handover", "could go to " + cmp.Or(strings.Join(group.Heirs, ", "), "no server now")},
	}
	all := slices.Clone(group.Problems)
	for _, member := range group.Proxies {
		for _, problem := range member.Problems {
			problem.Text = health.Label(member) + ": " + problem.Text
			all = append(all, problem)
		}
	}
	return paragraphs(Table(verdict), problems(all), servers(group), members(group.Proxies), standbyTable(standbys))
}

func servers(group status.Health) string {
	rows := [][]string{{"SERVER", "ROLE", "TIMELINE", "FLUSHED", "COMMITS WAIT FOR", "HANDOVER"}}
	for _, s := range group.Servers {
		var handover string
		if s.Role == status.RoleStandby {
			handover = yesOrNo(s.Obstacle == "")
		}
		rows = append(rows, []string{
			s.Address, s.Role, UnlessZero(uint64(s.Timeline)), UnlessZero(s.Flushed), s.Rule, handover,
		})
	}
	return Table(rows)
}

func members(list []status.Member) string {
	rows := [][]string{{"PROXY", "ADDRESS", "STATE", "UPSTREAM", "TIMELINE", "ACKNOWLEDGED", "COUNTS"}}
	for _, m := range list {
		counts := yesOrNo(m.Counts)
		if m.State == status.Unknown {
			counts = status.Unknown
		}
		rows = append(rows, []string{
			m.Name, m.Address, m.State, m.Upstream, UnlessZero(uint64(m.Timeline)), UnlessZero(m.Acknowledged), counts,
		})
	}
	return Table(rows)
}

// standbyTable starts with those that lag most.
func standbyTable(list []status.Standby) string {
	if len(list) == 0 {
		return "no standbys behind the proxies\n"
	}
	behind := func(s status.Standby) uint64 { return cmp.Or(s.ReplayLag, s.FlushLag, &status.Lag{}).Bytes }
	list = slices.Clone(list)
	slices.SortStableFunc(list, func(a, b status.Standby) int { return cmp.Compare(behind(b), behind(a)) })
	rows := [][]string{{"STANDBY", "PROXY", "ADDRESS", "STATE", "SLOT", "FLUSH LAG", "REPLAY LAG"}}
	for _, s := range list[:min(len(list), mostStandbys)] {
		rows = append(rows, []string{
			s.ApplicationName, s.Proxy, s.Address, s.State, s.Slot, lag(s.FlushLag), lag(s.ReplayLag),
		})
	}
	if len(list) > mostStandbys {
		return Table(rows) + fmt.Sprintf("and %d more, which --json lists\n", len(list)-mostStandbys)
	}
	return Table(rows)
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

// paragraphs puts a blank line between the sections that have any text.
func paragraphs(sections ...string) string {
	return strings.Join(slices.DeleteFunc(sections, func(section string) bool { return section == "" }), "\n")
}
