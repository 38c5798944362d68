package status

import "time"

// NoDestination is that of a proxy that only reads an archive.
const NoDestination = "none"

// Archive is the state of archiving. Its counters start anew when its settings change.
type Archive struct {
	// Destination is s3://BUCKET/PREFIX, "command" or NoDestination.
	Destination string `json:"destination"`
	// Archived is the end of the archived segments.
	Archived LSN `json:"archived_lsn"`
	// LagBytes is the size of the complete segments that wait.
	LagBytes uint64    `json:"lag_bytes"`
	Files    uint64    `json:"files"`
	LastFile string    `json:"last_file"`
	LastTime time.Time `json:"last_time,omitzero"`
	Failures uint64    `json:"failures"`
	// Error is why the latest attempt failed, if it did.
	Error string       `json:"error"`
	Gaps  []ArchiveGap `json:"gaps"`

	// The rest is about clients that are served from the archive.
	ServedBytes  uint64   `json:"served_bytes"`
	ReadFailures uint64   `json:"read_failures"`
	Corrupt      []string `json:"corrupt"`
}

// ArchiveGap is WAL that left the disk before this proxy had archived it.
type ArchiveGap struct {
	From LSN       `json:"from_lsn"`
	To   LSN       `json:"to_lsn"`
	Time time.Time `json:"time"`
}
