package proxy

import (
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

func collectArchive(m *metrics.Scrape, a *status.Archive) {
	if a == nil {
		return
	}
	var lastGap float64
	for _, gap := range a.Gaps {
		if gap.State != status.GapFilling {
			lastGap = max(lastGap, float64(gap.Time.Unix()))
		}
	}
	m.Gauge("archive_lag_bytes", "Complete segments that are not archived yet.", float64(a.LagBytes))
	m.Counter("archive_files_total", "Files archived.", float64(a.Files))
	m.Counter("archive_failures_total", "Failed attempts to archive.", float64(a.Failures))
	m.Flag("archive_failing", "Whether the latest attempt to archive failed.", a.Error != "")
	m.Gauge("archive_last_gap_timestamp_seconds",
		"When the latest gap that is not filled was found, or 0. It survives a restart.", lastGap)
	m.Counter("archive_served_bytes_total", "WAL that clients got from the archive.", float64(a.ServedBytes))
	m.Counter("archive_read_failures_total", "Times that the archive failed a client.", float64(a.ReadFailures))
	m.Gauge("archive_corrupt_objects", "Faults that clients have met in archived objects.", float64(len(a.Corrupt)))
}
