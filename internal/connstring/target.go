package connstring

import (
	"errors"
	"fmt"
)

// Target is a value of target_session_attrs: the kind of host that is wanted. Empty is "any".
type Target string

var targets = []string{"any", "read-write", "read-only", "primary", "standby", "prefer-standby"}

// ErrUnwanted follows the name and the state of a host.
var ErrUnwanted = errors.New("target_session_attrs")

// Target returns the conninfo's target_session_attrs. Config leaves it to the
// caller, since most connections are made to ask a host what it is.
func (c Conninfo) Target() Target {
	s, err := c.settings()
	if err != nil { // no connection can be made either
		return ""
	}
	return Target(s.values["target_session_attrs"])
}

// NeedsPrimary reports a target that no standby meets.
func (t Target) NeedsPrimary() bool { return t == "primary" || t == "read-write" }

// InvitesStandby reports a target that asks for a standby, where "any" only allows one.
func (t Target) InvitesStandby() bool {
	return t == "standby" || t == "prefer-standby" || t == "read-only"
}

// ShunsStandbys reports that standbys are passed over though the target allows them.
// Among several hosts, one that was not asked for may be one that the proxy feeds.
func (t Target) ShunsStandbys(severalHosts bool) bool {
	return severalHosts && !t.InvitesStandby() && !t.NeedsPrimary()
}

// Prefers is false for a host that will do only if no other does.
func (t Target) Prefers(inRecovery bool) bool { return t != "prefer-standby" || inRecovery }

// Judge returns an ErrUnwanted for a host that libpq would pass over. readOnly is its default_transaction_read_only.
func (t Target) Judge(host Host, inRecovery, readOnly bool) error {
	var state string
	switch {
	case t.NeedsPrimary() && inRecovery:
		state = "is in recovery"
	case t == "read-write" && readOnly:
		state = "is read-only"
	case t == "read-only" && !inRecovery && !readOnly:
		state = "is not read-only"
	case t == "standby" && !inRecovery:
		state = "is not a standby"
	default:
		return nil
	}
	return fmt.Errorf("%s %s, and %w is %s", host, state, ErrUnwanted, t)
}
