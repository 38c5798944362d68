package status

import "time"

// NoDestination is that of a proxy that only reads an archive.
const NoDestination = "none"

// What a proxy knows of the archive before its log.
const (
	ContinuityChecking = "checking"
	// ContinuityChecked means that the archive reaches the log, or that the rest is listed as a gap.
	ContinuityChecked = "checked"
	// ContinuityFirst means that the archive had no earlier WAL.
	ContinuityFirst   = "first"
	ContinuityUnknown = "unknown"
)

// The states of a gap.
const (
	// GapFilling is no cause for alarm yet: the first attempt to fill it is under way.
	GapFilling = "filling"
	// GapOpen goes away if a later attempt succeeds.
	GapOpen = "open"
	// GapFinal is of an earlier log or an earlier release, and is left alone.
	GapFinal = ""
)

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
	// Began is where the WAL begins that this proxy answers for, and Continuity what it knows of the archive there.
	Began      LSN    `json:"began_lsn"`
	Continuity string `json:"continuity"`
	// SearchError is why the archive's end could not be looked for, if it could not.
	SearchError string `json:"search_error"`

	// The rest is about clients that are served from the archive.
	ServedBytes  uint64   `json:"served_bytes"`
	ReadFailures uint64   `json:"read_failures"`
	Corrupt      []string `json:"corrupt"`
}

// ArchiveGap is WAL that the archive lacks, and the log does not have.
type ArchiveGap struct {
	From  LSN       `json:"from_lsn"`
	To    LSN       `json:"to_lsn"`
	Time  time.Time `json:"time"`
	State string    `json:"state,omitempty"`
}
