package testbed

import (
	"github.com/jackc/pglogrepl"
)

// Status is a proxy's /status. It is declared apart from the product's own
// type, so that renaming a field there fails the tests.
type Status struct {
	Timeline       uint32   `json:"timeline"`
	Oldest         Position `json:"oldest_lsn"`
	Mark           Position `json:"mark_lsn"`
	Received       Position `json:"received_lsn"`
	Durable        Position `json:"durable_lsn"`
	Confirmed      Position `json:"confirmed_lsn"`
	Acknowledged   Position `json:"acknowledged_lsn"`
	ConfirmedBytes int64    `json:"confirmed_bytes"`
	EarlyBytes     int64    `json:"early_bytes"`
	RetractedBytes int64    `json:"retracted_bytes"`
	LostCommits    int64    `json:"lost_commits"`

	Ballot   uint64 `json:"ballot,string"`
	Promise  uint64 `json:"promise,string"`
	Learner  bool   `json:"learner"`
	Learning string `json:"learning"` // what a learner waits for

	MemberError string `json:"member_error"`

	Upstream PeerStatus     `json:"upstream"`
	Tap      PeerStatus     `json:"tap"`
	Ahead    AheadStatus    `json:"ahead"`
	Clients  []ClientStatus `json:"clients"`
	Slots    []SlotStatus   `json:"slots"`
	Quorum   QuorumStatus   `json:"quorum"`
	Feedback FeedbackStatus `json:"feedback"`
	Archive  ArchiveStatus  `json:"archive"`
	IO       IOStatus       `json:"io"`
	Losses   []LossStatus   `json:"losses"`
	Damage   []string       `json:"damage"`
}

// PeerStatus describes the connection to the upstream or the tap.
type PeerStatus struct {
	State  string `json:"state"`
	Error  string `json:"error"`
	Reason string `json:"reason"` // why the tap rests
}

// AheadStatus says whether early bytes are acknowledged, and if not, why.
type AheadStatus struct {
	Mode   string `json:"mode"`
	Active bool   `json:"active"`
	Reason string `json:"reason"`
	Alarm  string `json:"alarm"`
}

// ClientStatus describes one client of a proxy.
type ClientStatus struct {
	Name        string   `json:"application_name"`
	Sent        Position `json:"sent_lsn"`
	Write       Position `json:"write_lsn"`
	Flush       Position `json:"flush_lsn"`
	Replay      Position `json:"replay_lsn"`
	MemoryBytes int64    `json:"memory_bytes"`
	DiskBytes   int64    `json:"disk_bytes"`
}

// SlotStatus describes one of a proxy's own slots.
type SlotStatus struct {
	Name        string   `json:"name"`
	Restart     Position `json:"restart_lsn"`
	Active      bool     `json:"active"`
	Temporary   bool     `json:"temporary"`
	Invalidated bool     `json:"invalidated"`
	Xmin        uint64   `json:"xmin"`
}

// QuorumStatus describes the proxy's own synchronous standbys.
type QuorumStatus struct {
	Met        bool     `json:"met"`
	Candidates []string `json:"candidates"`
	Reason     string   `json:"reason"`
}

// FeedbackStatus names the clients or slots that hold back vacuum.
type FeedbackStatus struct {
	XminHolder        string `json:"xmin_holder"`
	CatalogXminHolder string `json:"catalog_xmin_holder"`
}

// ArchiveStatus is the archive's part of a proxy's /status.
type ArchiveStatus struct {
	Destination  string   `json:"destination"`
	Archived     Position `json:"archived_lsn"`
	LagBytes     int64    `json:"lag_bytes"`
	Files        int      `json:"files"`
	Failures     int      `json:"failures"`
	Error        string   `json:"error"`
	ServedBytes  int64    `json:"served_bytes"`
	ReadFailures int      `json:"read_failures"`
	Corrupt      []string `json:"corrupt"`
	Gaps         []struct {
		From  Position `json:"from_lsn"`
		To    Position `json:"to_lsn"`
		State string   `json:"state"`
	} `json:"gaps"`
	Began       Position `json:"began_lsn"`
	Continuity  string   `json:"continuity"`
	SearchError string   `json:"search_error"`
}

// IOStatus counts the proxy's reads, writes and flushes.
type IOStatus struct {
	HitRate    float64 `json:"ring_hit_rate"`
	Operations []struct {
		Who     string  `json:"who"`
		Op      string  `json:"op"`
		Source  string  `json:"source"`
		Count   int64   `json:"count"`
		Bytes   int64   `json:"bytes"`
		Seconds float64 `json:"seconds"`
	} `json:"operations"`
}

// LossStatus describes WAL that a promotion left behind, and where it is kept.
type LossStatus struct {
	From      Position `json:"from_lsn"`
	To        Position `json:"to_lsn"`
	Commits   int64    `json:"commits"`
	Directory string   `json:"directory"`
	Verdict   string   `json:"verdict"` // why the commits do not count as lost
}

// Position is an LSN that JSON spells as X/X. An empty one is zero.
type Position struct{ pglogrepl.LSN }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Position) UnmarshalText(text []byte) (err error) {
	if len(text) > 0 {
		p.LSN, err = pglogrepl.ParseLSN(string(text))
	}
	return err
}

// Client returns the client with this application_name, or a zero value.
func (s Status) Client(name string) ClientStatus {
	for _, client := range s.Clients {
		if client.Name == name {
			return client
		}
	}
	return ClientStatus{}
}

// Slot returns the slot with this name, or a zero value.
func (s Status) Slot(name string) SlotStatus {
	for _, slot := range s.Slots {
		if slot.Name == name {
			return slot
		}
	}
	return SlotStatus{}
}
