// Package status is the document that a proxy serves at /status. Its field
// names are a promise to users: add to them, but never rename or remove one.
package status

import (
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// LSN is a position that reads as X/X in JSON.
type LSN pglogrepl.LSN

func (l LSN) String() string { return pglogrepl.LSN(l).String() }

// MarshalText implements encoding.TextMarshaler.
func (l LSN) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *LSN) UnmarshalText(text []byte) error {
	at, err := wal.ParseLSN(string(text))
	*l = LSN(at)
	return err
}

// The states of the upstream and the tap.
const (
	Connecting   = "connecting"
	Streaming    = "streaming"
	Disconnected = "disconnected"
	Fenced       = "fenced"
	Halted       = "halted"
	Off          = "off"
	Resting      = "resting"
)

// The states of a client, besides Streaming. The document has only the clients
// that stream or catch up, and SHOW CLIENTS has all.
const (
	CatchUp     = "catchup"
	Idle        = "idle"
	Backup      = "backup"
	Console     = "console"
	PassThrough = "passthrough"
)

// Proxy is the whole document. A position that does not exist is 0/0.
type Proxy struct {
	// Problems is all that is wrong, here and in the group. Health is the verdict on the group.
	// Both are nil in the document of a release that lacks them.
	Problems []Problem `json:"problems"`
	Health   *Health   `json:"health"`

	// Instance tells proxy processes apart.
	Instance string `json:"instance"`
	Ready    bool   `json:"ready"`
	SystemID uint64 `json:"system_id,string"`
	Timeline uint32 `json:"timeline"`

	Received     LSN `json:"received_lsn"`
	Durable      LSN `json:"durable_lsn"`
	Confirmed    LSN `json:"confirmed_lsn"`
	Acknowledged LSN `json:"acknowledged_lsn"`
	Mark         LSN `json:"mark_lsn"`
	Oldest       LSN `json:"oldest_lsn"`
	Released     LSN `json:"released_lsn"`

	ConfirmedBytes uint64 `json:"confirmed_bytes"`
	EarlyBytes     uint64 `json:"early_bytes"`
	RetractedBytes uint64 `json:"retracted_bytes"`
	Retractions    uint64 `json:"retractions"`
	LostCommits    uint64 `json:"lost_commits"`
	Fenced         bool   `json:"fenced"`

	// Ballot is that of the handover whose heir the log follows, and Promise the highest heard of. Zero is none.
	Ballot  uint64 `json:"ballot,string"`
	Promise uint64 `json:"promise,string"`
	// Learner is set while a new log counts in no handover, and Learning says what it waits for.
	Learner  bool   `json:"learner"`
	Learning string `json:"learning"`
	// MemberError says why a proxy with patroni.etcd3 is not renewing its member key.
	MemberError string `json:"member_error"`

	Upstream Upstream  `json:"upstream"`
	Tap      Tap       `json:"tap"`
	Ahead    Ahead     `json:"ahead"`
	Quorum   Quorum    `json:"quorum"`
	Feedback Feedback  `json:"feedback"`
	Clients  []Client  `json:"clients"`
	Refusals []Refusal `json:"refusals"`
	Slots    []Slot    `json:"slots"`
	Losses   []Loss    `json:"losses"`
	Damage   []string  `json:"damage"`
	IO       IO        `json:"io"`
	Disk     Disk      `json:"disk"`
	Logins   Logins    `json:"logins"`
	Reload   Reload    `json:"reload"`
	Archive  *Archive  `json:"archive,omitempty"`
}

// Disk is the use of data_dir's file system. FreeBytes and SizeBytes are zero if it does not answer.
type Disk struct {
	WALBytes    int64 `json:"wal_bytes"`
	MaxWALBytes int64 `json:"max_wal_bytes"`
	FreeBytes   int64 `json:"free_bytes"`
	SizeBytes   int64 `json:"size_bytes"`
	// FlushHangs is set while the proxy is silent towards its upstream for that reason.
	FlushHangs bool `json:"flush_hangs"`
}

// Logins counts network connections of every kind.
type Logins struct {
	Connected  int    `json:"connected"`
	InProgress int    `json:"in_progress"`
	Refused    uint64 `json:"refused"`
	Failed     uint64 `json:"failed"`
}

// Reload is how the last reload of the configuration went.
type Reload struct {
	At    time.Time `json:"at,omitzero"`
	Error string    `json:"error"`
	// RestartKeys were changed in the file, and keep their running values.
	RestartKeys []string `json:"restart_keys"`
}

// Upstream is the connection to the primary, or to another proxy.
type Upstream struct {
	State string    `json:"state"`
	Error string    `json:"error"`
	Host  string    `json:"host"`
	Slot  string    `json:"slot"`
	Since time.Time `json:"since"`
	// ServerVersion is PostgreSQL's, or empty until the upstream has first been reached.
	ServerVersion string `json:"server_version"`
	// ApplicationName is the proxy's name there.
	ApplicationName string `json:"application_name"`
	// WireBytes counts this connection's stream as it was sent, compressed or not.
	WireBytes uint64 `json:"wire_bytes"`
}

// Tap is the connection to the tap, and what tap_mode auto makes of it.
type Tap struct {
	State string `json:"state"`
	Error string `json:"error"`
	Mode  string `json:"mode"`
	// Reason explains the last decision to use the tap or to rest it.
	Reason string `json:"reason"`
	// LeadSeconds is how long before their confirmation early bytes came, and
	// GainSeconds how much that saved a commit. Both are recent means.
	LeadSeconds float64 `json:"lead_seconds"`
	GainSeconds float64 `json:"gain_seconds"`
}

// Ahead is the state of upstream.acknowledge.
type Ahead struct {
	Mode string `json:"mode"`
	// Active is set while early bytes are acknowledged. In the mode "ahead", Reason says why they are not.
	Active bool   `json:"active"`
	Reason string `json:"reason"`
	// Alarm says that the upstream contradicted acknowledged bytes. It lasts until a reload.
	Alarm string `json:"alarm"`
}

// Quorum is the state of the proxy's own synchronous_standby_names.
type Quorum struct {
	Rule       string   `json:"rule"`
	Met        bool     `json:"met"`
	Need       int      `json:"need"`
	Candidates []string `json:"candidates"`
	// Reason says why commits wait.
	Reason string `json:"reason"`
}

// Feedback is what the primary is asked to keep, and for whom. Zero is no xmin.
type Feedback struct {
	Xmin              uint64 `json:"xmin"`
	XminHolder        string `json:"xmin_holder"`
	CatalogXmin       uint64 `json:"catalog_xmin"`
	CatalogXminHolder string `json:"catalog_xmin_holder"`
}

// Client is a connection that is streaming.
type Client struct {
	ID              uint32    `json:"id"`
	ApplicationName string    `json:"application_name"`
	User            string    `json:"user"`
	Address         string    `json:"address"`
	TLS             bool      `json:"tls"`
	Since           time.Time `json:"since"`
	State           string    `json:"state"` // catchup or streaming
	Synchronous     bool      `json:"synchronous"`
	Early           bool      `json:"early"`
	Slot            string    `json:"slot"`
	Timeline        uint32    `json:"timeline"`
	Sent            LSN       `json:"sent_lsn"`
	Write           LSN       `json:"write_lsn"`
	Flush           LSN       `json:"flush_lsn"`
	Replay          LSN       `json:"replay_lsn"`
	Xmin            uint64    `json:"xmin"`
	CatalogXmin     uint64    `json:"catalog_xmin"`
	MemoryBytes     uint64    `json:"memory_bytes"`
	DiskBytes       uint64    `json:"disk_bytes"`
	// Each lag is nil until the client has reported that position.
	SentLag   *Lag `json:"sent_lag"`
	WriteLag  *Lag `json:"write_lag"`
	FlushLag  *Lag `json:"flush_lag"`
	ReplayLag *Lag `json:"replay_lag"`
}

// Lag is how much confirmed WAL lies beyond a position, and how long ago the oldest of it was confirmed.
type Lag struct {
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

// Slot is one of the proxy's replication slots.
type Slot struct {
	Name          string    `json:"name"`
	Restart       LSN       `json:"restart_lsn"`
	RetainedBytes uint64    `json:"retained_bytes"`
	Active        bool      `json:"active"`
	ActiveOn      string    `json:"active_on"` // another proxy of the group
	Temporary     bool      `json:"temporary"`
	Invalidated   bool      `json:"invalidated"`
	Xmin          uint64    `json:"xmin"`
	CatalogXmin   uint64    `json:"catalog_xmin"`
	InactiveSince time.Time `json:"inactive_since,omitzero"`
}

// Loss is WAL that may have been acknowledged, and that the upstream does not have.
type Loss struct {
	Timeline  uint32 `json:"timeline"`
	From      LSN    `json:"from_lsn"`
	To        LSN    `json:"to_lsn"`
	Commits   uint64 `json:"commits"`
	Directory string `json:"directory"`
	// Verdict says why the commits do not count in lost_commits. It is empty if they do.
	Verdict string `json:"verdict"`
}

// IO counts reads, writes and flushes since the start.
type IO struct {
	RingHitRate float64      `json:"ring_hit_rate"`
	Operations  []iostat.Row `json:"operations"`
}
