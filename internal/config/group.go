package config

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/connstring"
)

// Group names the proxies that share a primary's quorum. A lone proxy needs none.
type Group struct {
	// Conninfo has every proxy as a host, this one too, and an admin user.
	Conninfo Secret `yaml:"conninfo"`
}

// Validate checks the conninfo, if there is one.
func (g *Group) Validate(s configfile.Section) error {
	if g.Conninfo == "" {
		return nil
	}
	return checkConninfo(s.At("conninfo"), g.Conninfo)
}

// Members returns a conninfo for each proxy.
func (g Group) Members() (members []connstring.Conninfo, err error) {
	if g.Conninfo == "" {
		return nil, nil
	}
	all := connstring.Conninfo(g.Conninfo)
	hosts, err := all.Hosts()
	if err != nil {
		return nil, fmt.Errorf("group.conninfo: %w", err)
	}
	for _, host := range hosts {
		members = append(members, all.For(host))
	}
	return members, nil
}
