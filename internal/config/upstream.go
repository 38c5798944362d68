package config

import (
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/protocol"
)

// Upstream says where the proxy gets its WAL.
type Upstream struct {
	Conninfo        Secret `yaml:"conninfo" required:"true" reload:"true"`
	ApplicationName string `yaml:"application_name" default:"walproxy"`
	Slot            string `yaml:"slot" default:"walproxy"`
	// Tap is host:port, or :port for that port on the current upstream host.
	Tap           string        `yaml:"tap" format:"address"`
	TapMode       string        `yaml:"tap_mode" default:"auto" enum:"auto,always"`
	Acknowledge   string        `yaml:"acknowledge" default:"confirmed" enum:"confirmed,ahead" reload:"true"`
	Compression   string        `yaml:"compression" default:"none" enum:"none,zstd,off=none"`
	OnLostCommits string        `yaml:"on_lost_commits" default:"follow" enum:"follow,halt" reload:"true"`
	StartLSN      pglogrepl.LSN `yaml:"start_lsn"`
	// Timeout is how long the upstream may be silent before the proxy reconnects.
	Timeout time.Duration `yaml:"timeout" default:"30s" min:"1ms"`
	// MaxOutage is how long caught-up clients are kept without an upstream; 0 is forever.
	MaxOutage time.Duration `yaml:"max_outage" reload:"true"`

	naming naming
}

// AcknowledgesAhead reports that early bytes may be acknowledged.
func (u *Upstream) AcknowledgesAhead() bool { return u.Acknowledge == "ahead" }

// applicationName is what PostgreSQL leaves alone. It rewrites any other name,
// which then misses its entry in synchronous_standby_names.
var applicationName = regexp.MustCompile(`^[ -~]{1,63}$`)

// Validate refuses what the upstream would refuse or rewrite.
func (u *Upstream) Validate(s configfile.Section) error {
	if protocol.CheckSlotName(u.Slot) != nil {
		return s.At("slot").Errorf("a slot name is 1 to 63 lower-case letters, digits and underscores")
	}
	if !applicationName.MatchString(u.ApplicationName) {
		return s.At("application_name").Errorf("must be 1 to 63 printable ASCII characters")
	}
	if strings.HasSuffix(u.Tap, ":0") {
		return s.At("tap").Errorf("port 0 cannot be connected to")
	}
	u.naming.hasKey = s.Has("application_name")
	return checkConninfo(s.At("conninfo"), u.Conninfo)
}

func checkConninfo(at configfile.Place, conninfo Secret) error {
	if _, err := connstring.Conninfo(conninfo).Hosts(); err != nil {
		return at.Errorf("%w", err)
	}
	return nil
}
