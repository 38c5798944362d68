// Package settings holds the proxy's configuration in force, which a reload replaces.
package settings

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/proxy/internal/event"
)

// Settings are a config file and what is derived from it. They never change.
type Settings struct {
	*config.Run
	// Rule is nil without synchronous_standby_names.
	Rule *quorum.Rule
	// Hosts are Patroni's servers and those of upstream.conninfo. There are none until a new proxy hears from Patroni.
	Hosts []connstring.Host
	// Target is the target_session_attrs of upstream.conninfo.
	Target connstring.Target
	// PatroniAPI is nil without patroni.urls. PatroniError says why Hosts may be out of date, if they may.
	PatroniAPI   *patroni.Client
	PatroniError error
	// Members are the proxies of group.conninfo, this one among them.
	Members []connstring.Conninfo
	Policy  *pgserver.Policy

	namedHosts []connstring.Host
}

// ErrPatroniUnheard is the PatroniError of a proxy that has just started.
var ErrPatroniUnheard = errors.New("no answer from Patroni yet")

// ShunsStandbys reports that a standby among the hosts is not meant to be followed.
func (s *Settings) ShunsStandbys(standing ballot.Standing) bool {
	severalHosts := len(s.Hosts) > 1 || s.PatroniAPI != nil
	// A standby shows no ballot, so its timeline would void a promise, whoever began that timeline.
	// Only a proxy that may follow the heir can wait until it has done so. Any other waits for the fence to lift.
	mayFollowHeir := s.Target == "prefer-standby"
	if severalHosts && standing.Awaits() && (standing.Fenced() || mayFollowHeir) {
		return true
	}
	return s.Target.ShunsStandbys(severalHosts)
}

// Conninfo returns upstream.conninfo.
func (s *Settings) Conninfo() connstring.Conninfo { return connstring.Conninfo(s.Upstream.Conninfo) }

// Live is the Settings in force. It has none until the first Apply.
type Live struct {
	current atomic.Pointer[Settings]
	changed event.Event

	// mu orders a reload and news from Patroni.
	mu          sync.Mutex
	roster      patroni.Roster
	rosterError error
}

// Get returns the Settings in force.
func (l *Live) Get() *Settings { return l.current.Load() }

// OnChange calls listener after each Apply.
func (l *Live) OnChange(listener func()) { l.changed.Listen(listener) }

// ForgetListeners is for a proxy that is about to be wired again. No Apply may run meanwhile.
func (l *Live) ForgetListeners() { l.changed = event.Event{} }

// Apply puts a file in force. After an error nothing has changed.
func (l *Live) Apply(file *config.Run) error {
	rule, ruleErr := quorum.Parse(file.SynchronousStandbyNames)
	policy, policyErr := pgserver.NewPolicy(file.Access)
	hosts, hostsErr := patroni.NamedHosts(file)
	api, patroniErr := patroniAPI(file)
	members, groupErr := file.Group.Members()
	if err := errors.Join(ruleErr, hostsErr, patroniErr, groupErr, policyErr); err != nil {
		return err
	}
	next := Settings{Run: file, Rule: rule, PatroniAPI: api, Members: members, Policy: policy, namedHosts: hosts}
	next.Target = next.Conninfo().Target()
	l.mu.Lock()
	l.publish(next)
	l.mu.Unlock()
	l.changed.Fire()
	return nil
}

func patroniAPI(file *config.Run) (*patroni.Client, error) {
	if !file.Patroni.Enabled() {
		return nil, nil
	}
	return patroni.NewClient(file.Patroni)
}

// SetRoster puts Patroni's member list in force, with the reason why it may be out of date.
// It calls no listener: those who need the hosts read them at each use.
func (l *Live) SetRoster(roster patroni.Roster, stale error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roster = roster
	l.rosterError = stale
	l.publish(*l.Get())
}

func (l *Live) publish(next Settings) {
	next.Hosts = next.namedHosts
	if next.PatroniAPI != nil {
		next.Hosts = l.roster.Hosts(next.namedHosts)
		next.PatroniError = l.rosterError
	}
	l.current.Store(&next)
}
