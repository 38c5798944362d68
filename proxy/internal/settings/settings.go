// Package settings holds the proxy's configuration in force, which a reload replaces.
package settings

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/proxy/internal/event"
)

// Settings are a config file and what is derived from it. They never change.
type Settings struct {
	*config.Run
	// Rule is nil without synchronous_standby_names.
	Rule  *quorum.Rule
	Hosts []connstring.Host
	// Members are the proxies of group.conninfo, this one among them.
	Members []connstring.Conninfo
	Policy  *pgserver.Policy
}

// Conninfo returns upstream.conninfo.
func (s *Settings) Conninfo() connstring.Conninfo { return connstring.Conninfo(s.Upstream.Conninfo) }

// Live is the Settings in force. It has none until the first Apply.
type Live struct {
	current atomic.Pointer[Settings]
	changed event.Event
}

// Get returns the Settings in force.
func (l *Live) Get() *Settings { return l.current.Load() }

// OnChange calls listener after each Apply.
func (l *Live) OnChange(listener func()) { l.changed.Listen(listener) }

// Apply puts a file in force. After an error nothing has changed.
func (l *Live) Apply(file *config.Run) error {
	rule, ruleErr := quorum.Parse(file.SynchronousStandbyNames)
	policy, policyErr := pgserver.NewPolicy(file.Access)
	hosts, hostsErr := connstring.Conninfo(file.Upstream.Conninfo).Hosts()
	if hostsErr != nil {
		hostsErr = fmt.Errorf("upstream.conninfo: %w", hostsErr)
	}
	members, groupErr := file.Group.Members()
	if err := errors.Join(ruleErr, hostsErr, groupErr, policyErr); err != nil {
		return err
	}
	l.current.Store(&Settings{Run: file, Rule: rule, Hosts: hosts, Members: members, Policy: policy})
	l.changed.Fire()
	return nil
}
