package proxy

import (
	"time"

	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// collect reports the metrics of one scrape. All but the histograms come from one status document.
func (l *life) collect(m *metrics.Scrape) {
	doc := l.status()
	collectHealth(m, &doc)
	collectLog(m, &doc)
	collectUpstream(m, &doc)
	collectClients(m, doc.Clients)
	collectSlots(m, doc.Slots)
	collectStorage(m, &doc)
	collectArchive(m, doc.Archive)
	daemon.CollectLogins(m, doc.Logins)
	l.store.Collect(m)
	l.acker.Collect(m)
	l.follower.Collect(m)
}

func collectLog(m *metrics.Scrape, doc *status.Proxy) {
	m.Flag("ready", "Whether the proxy can serve clients.", doc.Ready)
	m.Flag("learner", "Whether the log is new, and counts in no handover yet.", doc.Learner)
	m.Gauge("timeline", "The current timeline.", float64(doc.Timeline))
	for name, at := range map[string]status.LSN{
		"received": doc.Received, "durable": doc.Durable, "confirmed": doc.Confirmed,
		"acknowledged": doc.Acknowledged, "mark": doc.Mark, "oldest": doc.Oldest,
	} {
		m.Gauge("position_bytes", "A position in the WAL, as a number.", float64(at), "position", name)
	}
	m.Counter("confirmed_bytes_total", "WAL that the upstream has confirmed.", float64(doc.ConfirmedBytes))
	m.Counter("early_bytes_total", "Confirmed WAL that was already held.", float64(doc.EarlyBytes))
	m.Counter("retractions_total", "Times that held WAL was disproved.", float64(doc.Retractions))
	m.Counter("retracted_bytes_total", "Held WAL that was disproved.", float64(doc.RetractedBytes))
	m.Gauge("lost_commits", "Commits that the upstream lacks, until they are saved or their loss is accepted.",
		float64(doc.LostCommits))
}

func collectUpstream(m *metrics.Scrape, doc *status.Proxy) {
	states := []string{status.Connecting, status.Streaming, status.Disconnected, status.Fenced, status.Halted}
	for _, state := range states {
		m.Flag("upstream_state", "1 for the state of the upstream connection.",
			doc.Upstream.State == state, "state", state)
	}
	for _, state := range []string{status.Off, status.Connecting, status.Streaming, status.Resting} {
		m.Flag("early_state", "1 for the state of the connection to the tap.", doc.Tap.State == state, "state", state)
	}
	m.Counter("upstream_wire_bytes_total", "Bytes of the current upstream stream, as sent.",
		float64(doc.Upstream.WireBytes))
	m.Gauge("early_gain_seconds", "What the tap saves a commit, as a recent mean.", doc.Tap.GainSeconds)
	m.Flag("ahead_active", "Whether early WAL is being acknowledged.", doc.Ahead.Active)
	m.Flag("ahead_alarm", "Whether the upstream has contradicted WAL that was acknowledged ahead.",
		doc.Ahead.Alarm != "")
	m.Flag("quorum_met", "Whether synchronous_standby_names is empty or met.", doc.Quorum.Met)
	m.Gauge("quorum_needed", "Standbys that synchronous_standby_names asks for.", float64(doc.Quorum.Need))
	m.Gauge("quorum_candidates", "Listed standbys that are caught up and reporting.",
		float64(len(doc.Quorum.Candidates)))
}

func collectSlots(m *metrics.Scrape, slots []status.Slot) {
	for _, slot := range slots {
		if slot.Temporary { // named after a connection, so each would be a new series
			continue
		}
		var idle time.Duration
		if !slot.Active && slot.ActiveOn == "" {
			idle = time.Since(slot.InactiveSince)
		}
		holdsVacuum := slot.Xmin != 0 || slot.CatalogXmin != 0
		labels := []string{"slot", slot.Name}
		m.Flag("slot_active", "Whether a client has the slot.", slot.Active, labels...)
		m.Gauge("slot_idle_seconds", "How long the slot has been without a client.", idle.Seconds(), labels...)
		m.Gauge("slot_retained_bytes", "Confirmed WAL beyond the slot's position.",
			float64(slot.RetainedBytes), labels...)
		m.Flag("slot_holds_vacuum", "Whether the slot has an xmin or a catalog_xmin.", holdsVacuum, labels...)
		m.Flag("slot_invalidated", "Whether the slot's WAL was given up at buffer.max_size.",
			slot.Invalidated, labels...)
	}
}

func collectStorage(m *metrics.Scrape, doc *status.Proxy) {
	m.Gauge("wal_bytes", "Segments in the log.", float64(doc.Disk.WALBytes))
	m.Gauge("wal_max_bytes", "The value of buffer.max_size.", float64(doc.Disk.MaxWALBytes))
	if doc.Disk.SizeBytes > 0 {
		m.Gauge("disk_free_bytes", "Free space on data_dir's file system.", float64(doc.Disk.FreeBytes))
		m.Gauge("disk_size_bytes", "The size of data_dir's file system.", float64(doc.Disk.SizeBytes))
	}
	m.Gauge("damaged_files", "Stored files found damaged or missing.", float64(len(doc.Damage)))
	for _, row := range doc.IO.Operations {
		labels := []string{"who", row.Who, "op", row.Op, "source", row.Source}
		m.Counter("io_operations_total", "Reads, writes and flushes.", float64(row.Count), labels...)
		m.Counter("io_bytes_total", "Bytes read and written.", float64(row.Bytes), labels...)
		m.Counter("io_seconds_total", "Time spent on files.", row.Seconds, labels...)
	}
}
