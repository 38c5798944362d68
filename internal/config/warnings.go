package config

import "github.com/walproxy/walproxy/internal/connstring"

// Warnings name what the file asks for and does not get.
func (r Run) Warnings() []string {
	conninfo := connstring.Conninfo(r.Upstream.Conninfo)
	upstream := conninfo.Warnings()
	if r.Upstream.naming.warning != "" {
		upstream = append(upstream, r.Upstream.naming.warning)
	}
	hosts, _ := conninfo.Hosts() // Validate has tried it
	if conninfo.Target().InvitesStandby() && (len(hosts) > 1 || r.Patroni.Enabled()) {
		upstream = append(upstream, "target_session_attrs makes the proxy follow a standby: "+
			"no commit can wait for it there, and it stalls on a standby that it feeds itself")
	}
	warnings := underKey("upstream.conninfo", upstream)
	if r.Group.Conninfo != "" {
		group := connstring.Conninfo(r.Group.Conninfo).WarningsForEachHost()
		warnings = append(warnings, underKey("group.conninfo", group)...)
	}
	return warnings
}

// Warnings name what the file asks for and does not get.
func (p Prefetch) Warnings() []string {
	return underKey("conninfo", connstring.Conninfo(p.Conninfo).WarningsForEachHost())
}

// Warnings has none: a tap connects to nothing.
func (Tap) Warnings() []string { return nil }

func underKey(key string, warnings []string) (placed []string) {
	for _, warning := range warnings {
		placed = append(placed, key+": "+warning)
	}
	return placed
}
