package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/walproxy/walproxy/internal/connstring"
)

// NameMarker is an empty file in a data_dir whose proxy the conninfo may name. Earlier releases
// ignored that name, so their primary's commits wait for the default, and a new name would hang them.
// It is a file of its own so that damage, a repair and `join --force` all leave it as it is.
const NameMarker = "conninfo-names"

// naming says how Upstream.ApplicationName came about.
type naming struct {
	hasKey bool
	// isHeldOver is set while a proxy keeps the name that it had under an earlier release.
	isHeldOver bool
	// warning says why the conninfo's name is not used.
	warning string
}

// KeepsEarlierName reports that the data_dir must not get a NameMarker.
func (u *Upstream) KeepsEarlierName() bool { return u.naming.isHeldOver }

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
	case strings.Contains(name, "password="): // a name is shown to all
		reason = "it is empty, and has swallowed the password after it"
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

// ranWithoutConninfoName reports a data_dir that has no NameMarker, though it has a log or has set one aside.
func ranWithoutConninfoName(dataDir string) bool {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dataDir, name))
		return err == nil
	}
	return !has(NameMarker) && (has("catalog") || has("former-logs"))
}
