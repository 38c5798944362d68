// Package report lays out a proxy's status, and its group's health, for a person at a terminal.
package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/status"
)

// Status describes a proxy: its problems first, then itself, its clients and its slots.
func Status(doc status.Proxy, now time.Time) string {
	return paragraphs(
		problems(health.Problems(doc)), Table(summary(doc, now)), clients(doc.Clients), Slots(doc.Slots, now))
}

// pressingTopics have warnings that are a PROBLEM too, because scripts look for that word.
var pressingTopics = []string{"slots", "archive", "tap", "config"}

// problems gives each a line, and another for its fix. Mere warnings come last.
func problems(list []status.Problem) string {
	var first, last [][]string
	for _, problem := range list {
		fix := []string{"   fix:", problem.Fix}
		if problem.Level == status.Error || slices.Contains(pressingTopics, problem.Topic) {
			first = append(first, []string{"PROBLEM", problem.Text}, fix)
		} else {
			last = append(last, []string{"WARNING", problem.Text}, fix)
		}
	}
	return Table(append(first, last...))
}

func summary(doc status.Proxy, now time.Time) [][]string {
	upstream := doc.Upstream.State + " for " + duration(now.Sub(doc.Upstream.Since))
	if doc.Upstream.State == status.Streaming {
		upstream += " from " + doc.Upstream.Host + ", slot " + doc.Upstream.Slot
	}
	quorum := "none; this proxy's disk suffices"
	if q := doc.Quorum; q.Rule != "" {
		quorum = fmt.Sprintf("%s: needs %d, has %d", q.Rule, q.Need, len(q.Candidates))
	}
	rows := [][]string{{"upstream", upstream}, {"tap", describeTap(doc)}, {"quorum", quorum}}
	if doc.Health != nil {
		rows = append(rows, []string{"health", doc.Health.Verdict + "; " + doc.Health.Summary})
	}
	if doc.Timeline != 0 {
		log := fmt.Sprintf("timeline %d; confirmed %s, durable %s, acknowledged %s",
			doc.Timeline, doc.Confirmed, doc.Durable, doc.Acknowledged)
		disk := fmt.Sprintf("%s of WAL from %s, of at most %s; %s free",
			size(doc.Disk.WALBytes), doc.Oldest, size(doc.Disk.MaxWALBytes), size(doc.Disk.FreeBytes))
		rows = append(rows, []string{"log", log}, []string{"disk", disk})
	}
	if a := doc.Archive; a != nil {
		rows = append(rows, []string{"archive", describeArchive(a)})
	}
	if f := doc.Feedback; f.Xmin != 0 {
		rows = append(rows, []string{"vacuum", fmt.Sprintf("held at xmin %d by %s", f.Xmin, f.XminHolder)})
	}
	return rows
}

func describeArchive(a *status.Archive) string {
	if a.Destination == status.NoDestination {
		return "only read, through archive.restore_command"
	}
	text := fmt.Sprintf("%s, up to %s; %s waits", a.Destination, a.Archived, size(int64(a.LagBytes)))
	if a.Continuity == status.ContinuityUnknown {
		text += fmt.Sprintf("; unknown before %s", a.Began)
	}
	return text
}

// describeTap says what the tap saves, and whether early WAL is acknowledged.
func describeTap(doc status.Proxy) string {
	tap := doc.Tap.State
	if doc.Tap.State == status.Streaming && doc.Tap.LeadSeconds > 0 {
		tap += "; saves a commit " + seconds(doc.Tap.GainSeconds)
	}
	if doc.Ahead.Active {
		tap += "; acknowledging ahead"
	}
	if doc.Ahead.Reason != "" {
		tap += "; not acknowledging ahead: " + doc.Ahead.Reason
	}
	return tap
}

func clients(list []status.Client) string {
	if len(list) == 0 {
		return "no clients\n"
	}
	rows := [][]string{{"ID", "CLIENT", "ADDRESS", "STATE", "SYNC", "SLOT", "SENT", "FLUSH LAG", "REPLAY LAG"}}
	for _, c := range list {
		sync := "async"
		if c.Synchronous {
			sync = "listed"
		}
		rows = append(rows, []string{
			fmt.Sprint(c.ID), c.ApplicationName, c.Address, c.State, sync, c.Slot,
			c.Sent.String(), lag(c.FlushLag), lag(c.ReplayLag),
		})
	}
	return Table(rows)
}

// Slots describes replication slots.
func Slots(list []status.Slot, now time.Time) string {
	if len(list) == 0 {
		return "no slots\n"
	}
	rows := [][]string{{"SLOT", "STATE", "RESTART", "RETAINED", "XMIN", "CATALOG XMIN"}}
	for _, slot := range list {
		state := "idle for " + duration(now.Sub(slot.InactiveSince))
		switch {
		case slot.Invalidated:
			state = "invalidated"
		case slot.Temporary:
			state = "temporary"
		case slot.Active:
			state = "active"
		case slot.ActiveOn != "":
			state = "active on " + slot.ActiveOn
		}
		rows = append(rows, []string{
			slot.Name, state, UnlessZero(slot.Restart), size(int64(slot.RetainedBytes)),
			UnlessZero(slot.Xmin), UnlessZero(slot.CatalogXmin),
		})
	}
	return Table(rows)
}
