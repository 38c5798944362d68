package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/pgversion"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

// fullDisk is the free space below which no file can be made. A proxy goes on until it needs one.
const fullDisk = 1 << 20

// Problems lists all that is wrong with a proxy, and then with its group. It
// goes by the status document alone, which may be that of an earlier release.
func Problems(doc status.Proxy) []status.Problem {
	all := ownProblems(doc)
	if doc.Health == nil {
		return all
	}
	all = append(all, doc.Health.Problems...)
	for _, member := range doc.Health.Proxies {
		for _, problem := range member.Problems {
			if member.Self || problem.Level != status.Error {
				continue
			}
			// If it stops commits, the group has an error that says so.
			problem.Level = status.Warning
			problem.Topic = "group"
			problem.Text = Label(member) + ": " + problem.Text
			all = append(all, problem)
		}
	}
	return all
}

// Label is what a person calls a proxy.
func Label(member status.Member) string { return cmp.Or(member.Name, member.Address) }

// list collects problems.
type list struct{ problems []status.Problem }

// entry is a problem that has yet to get its fix.
type entry struct{ *status.Problem }

func (e entry) fix(format string, args ...any) { e.Fix = fmt.Sprintf(format, args...) }

func (l *list) add(level, topic, format string, args ...any) entry {
	problem := status.Problem{Level: level, Topic: topic, Text: fmt.Sprintf(format, args...)}
	l.problems = append(l.problems, problem)
	return entry{&l.problems[len(l.problems)-1]}
}

func (l *list) fail(topic, format string, args ...any) entry {
	return l.add(status.Error, topic, format, args...)
}

func (l *list) warn(topic, format string, args ...any) entry {
	return l.add(status.Warning, topic, format, args...)
}

func isError(problem status.Problem) bool { return problem.Level == status.Error }

func ownProblems(doc status.Proxy) []status.Problem {
	l := &list{problems: []status.Problem{}}
	l.addLog(doc)
	l.addUpstream(doc.Upstream)
	l.addQuorum(doc.Quorum)
	l.addClients(doc)
	l.addArchive(doc.Archive)
	l.addMember(doc)
	l.addTap(doc)
	l.addReload(doc.Reload)
	return l.problems
}

func (l *list) addLog(doc status.Proxy) {
	for _, loss := range doc.Losses {
		if loss.Commits > 0 && loss.Verdict == "" {
			l.fail("log", "a promotion left %d commits of timeline %d behind; their WAL is in %s",
				loss.Commits, loss.Timeline, loss.Directory).
				fix("save them as the runbook says, or accept the loss with `walproxy resume --force`")
		}
	}
	if doc.Learner {
		l.fail("learner", "learner: %s", doc.Learning).
			fix("let it catch up, start what has not answered, or finish the open handover; " +
				"run `walproxy join` only if its upstream is the true primary")
	}
	for _, damage := range doc.Damage {
		l.fail("log", "%s", damage).fix("stop the proxy and run `walproxy repair`")
	}
	if doc.Disk.FlushHangs {
		l.fail("disk", "a flush hangs, so the proxy says nothing to its upstream").
			fix("look at the disk of data_dir; the primary turns to a spare after wal_sender_timeout")
	}
	if doc.Disk.SizeBytes > 0 && doc.Disk.FreeBytes < fullDisk {
		l.fail("disk", "the disk of data_dir is full, which stops acknowledgements").fix(freeSpace)
	}
}

func (l *list) addUpstream(upstream status.Upstream) {
	if upstream.State != status.Streaming {
		reason := cmp.Or(upstream.Error, "it has not answered yet")
		l.fail("upstream", "upstream: %s", reason).fix("%s", remedyFor(reason, upstreamRemedies))
	}
	if err := pgversion.Check(pgversion.Major(upstream.ServerVersion)); err != nil && upstream.ServerVersion != "" {
		l.warn("version", "%v", err).fix("run a walproxy that knows that version")
	}
}

func (l *list) addQuorum(q status.Quorum) {
	var missing []string
	rule, _ := quorum.Parse(q.Rule) // the proxy has parsed it already
	if rule != nil {
		missing = rule.Without(q.Candidates)
	}
	const remedy = "start the standbys that the proxy's synchronous_standby_names lists, or relax it and reload"
	switch {
	case !q.Met && len(missing) == 0:
		l.fail("quorum", "%s", q.Reason).fix(remedy)
	case !q.Met:
		l.fail("quorum", "%s; missing: %s", q.Reason, join(missing)).fix(remedy)
	case len(missing) > 0:
		l.warn("quorum", "the proxy's quorum is met, but lacks %s", join(missing)).fix(remedy)
	}
}

func (l *list) addClients(doc status.Proxy) {
	for _, refusal := range doc.Refusals {
		l.fail("clients", "client %q at %s has been refused %d times: %s",
			refusal.ApplicationName, refusal.Host, refusal.Count, refusal.Error).
			fix("%s", remedyFor(refusal.Error, clientRemedies))
	}
	for _, slot := range doc.Slots {
		if slot.Invalidated {
			l.warn("slots", "slot %s was invalidated at buffer.max_size, on a full disk or by join --force", slot.Name).
				fix("drop it, and give its standby an archive or a new base backup")
		}
	}
}

func (l *list) addArchive(archive *status.Archive) {
	if archive == nil {
		return
	}
	if archive.Error != "" {
		l.warn("archive", "archive: %s", archive.Error).fix("mend the archive before the WAL reaches buffer.max_size")
	}
	if archive.SearchError != "" {
		l.warn("archive", "archive: cannot tell whether it has a gap: %s", archive.SearchError).
			fix("let the proxy read the archive")
	}
	for _, gap := range archive.Gaps {
		if gap.State == status.GapFilling {
			l.warn("archive", "archive: the WAL from %s to %s is being fetched for it", gap.From, gap.To).
				fix("wait, and keep the other proxies running")
			continue
		}
		l.warn("archive", "archive: the WAL from %s to %s has been missing since %s",
			gap.From, gap.To, gap.Time.Format(time.DateOnly)).
			fix("start a server that has it, or take a new base backup if you have none since")
	}
	for _, fault := range archive.Corrupt {
		l.warn("archive", "archive: %s", fault).fix("take a new base backup")
	}
}

func (l *list) addMember(doc status.Proxy) {
	if doc.MemberError != "" && doc.Upstream.State == status.Streaming {
		l.warn("member", "Patroni's members cannot follow this proxy: %s", doc.MemberError).
			fix("see that etcd is up, and that patroni.etcd3 matches Patroni's own file")
	}
}

func (l *list) addTap(doc status.Proxy) {
	switch {
	case doc.Ahead.Alarm != "":
		l.fail("ahead", "%s", doc.Ahead.Alarm).
			fix("make sure that the tap reads the primary's own pg_wal, then reload; first read docs/ahead.md")
	case doc.Ahead.Reason != "" && doc.Upstream.State == status.Streaming:
		l.warn("ahead", "commits are slower, since the proxy is not acknowledging ahead: %s", doc.Ahead.Reason).
			fix("if that lasts while commits come, see docs/ahead.md")
	}
	if doc.Tap.Error != "" {
		l.warn("tap", "tap: %s", doc.Tap.Error).fix("start the tap, or run `walproxy check` on its file")
	}
}

func (l *list) addReload(reload status.Reload) {
	if reload.Error != "" {
		l.warn("config", "the last reload failed: %s", reload.Error).fix("correct the file, and reload")
	}
	if len(reload.RestartKeys) > 0 {
		l.warn("config", "these keys wait for a restart: %s", join(reload.RestartKeys)).
			fix("restart the proxy, or change them back and reload")
	}
}

func join(names []string) string { return strings.Join(names, ", ") }

func hasError(problems []status.Problem) bool { return slices.ContainsFunc(problems, isError) }
