package config

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/disk"
)

// ClusterFile is the file of a data_dir in which a proxy notes its upstream's settings, and its NameRecord.
const ClusterFile = "cluster"

// NameRecord keeps an upgrade from renaming a proxy. Earlier releases ignored the conninfo's
// name, so the primary's synchronous_standby_names has the default, and commits would hang.
type NameRecord struct {
	// HeedsConninfo is missing from what those releases wrote.
	HeedsConninfo bool `json:"heeds_conninfo_name,omitempty"`
}

// naming says how Upstream.ApplicationName came about.
type naming struct {
	hasKey bool
	// isHeldOver is set while a proxy keeps the name that it had under an earlier release.
	isHeldOver bool
	// warning says why the conninfo's name is not used.
	warning string
}

// NameRecord returns what the data_dir is to note once the proxy has reached its upstream.
func (u *Upstream) NameRecord() NameRecord { return NameRecord{HeedsConninfo: !u.naming.isHeldOver} }

// chooseName takes the conninfo's name, unless something speaks against it.
func (u *Upstream) chooseName(dataDir string) {
	conninfo := connstring.Conninfo(u.Conninfo)
	name := conninfo.Name()
	var reason string
	switch {
	case name == "", name == u.ApplicationName:
		return
	case u.naming.hasKey && conninfo.ApplicationName() == "": // a fallback is meant to give way
		return
	case u.naming.hasKey:
		reason = "upstream.application_name comes first; remove one of them"
	case !applicationName.MatchString(name):
		reason = "it must be 1 to 63 printable ASCII characters"
	case ranWithoutConninfoName(dataDir):
		u.naming.isHeldOver = true
		reason = "an earlier release ran this data_dir under that name, and commits may wait for it; " +
			"set upstream.application_name to the name that synchronous_standby_names has"
	default:
		u.ApplicationName = name
		return
	}
	u.naming.warning = fmt.Sprintf("application_name is not used, and the proxy is named %q: %s",
		u.ApplicationName, reason)
}

func ranWithoutConninfoName(dataDir string) bool {
	var record NameRecord
	return disk.ReadRecord(disk.Dir(dataDir), ClusterFile, &record) == nil && !record.HeedsConninfo
}
