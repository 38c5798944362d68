package pgserver

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
)

// Policy says who may log in. It is immutable.
type Policy struct {
	accounts   map[string]account
	limits     config.Limits
	tls        *tls.Config // nil without a certificate
	binding    scram.ChannelBinding
	requireTLS bool
}

// NewPolicy loads the certificates that access names and derives its users'
// verifiers. Limits left at zero take their defaults.
func NewPolicy(access config.Access) (*Policy, error) {
	defaults := config.DefaultLimits()
	p := &Policy{
		accounts:   make(map[string]account, len(access.Users)),
		requireTLS: access.TLS.Required,
		limits: config.Limits{
			MaxConnections: cmp.Or(access.Limits.MaxConnections, defaults.MaxConnections),
			MaxLogins:      cmp.Or(access.Limits.MaxLogins, defaults.MaxLogins),
			LoginTimeout:   cmp.Or(access.Limits.LoginTimeout, defaults.LoginTimeout),
		},
	}
	for _, user := range access.Users {
		credentials, err := credentialsOf(user)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", user.Name, err)
		}
		p.accounts[user.Name] = account{user, credentials}
	}
	if access.TLS != (config.TLS{}) {
		if err := p.loadTLS(access.TLS); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// checkRules applies everything that is asked of user besides the password.
func (p *Policy) checkRules(user config.User, c *Conn) error {
	name := printable(user.Name)
	if len(user.Addresses) > 0 && !inRanges(c.netConn.RemoteAddr(), user.Addresses) {
		return Errorf(pgerrcode.InvalidAuthorizationSpecification,
			`user "%s" may not connect from %s`, name, c.Address())
	}
	if (p.requireTLS || user.RequireTLS || user.RequireCert) && !c.Encrypted() {
		return &Error{
			Code:    pgerrcode.InvalidAuthorizationSpecification,
			Message: fmt.Sprintf(`user "%s" must connect with TLS`, name),
			Hint:    "Set sslmode to require or stricter.",
		}
	}
	if !user.RequireCert {
		return nil
	}
	chains := c.tlsState().VerifiedChains
	if len(chains) == 0 {
		return &Error{
			Code:    pgerrcode.InvalidAuthorizationSpecification,
			Message: "connection requires a valid client certificate",
			Hint:    "Set sslcert and sslkey.",
		}
	}
	leaf := chains[0][0]
	// Earlier releases went by the last of several common names, and always asked for a password too.
	if !user.LogsInByCertificate() && leaf.Subject.CommonName == user.Name {
		return nil
	}
	if subject := connstring.CommonName(leaf); subject != user.Name {
		return Errorf(pgerrcode.InvalidAuthorizationSpecification,
			`the client certificate is for "%s", not for user "%s"`, printable(subject), name)
	}
	return nil
}

func inRanges(peer net.Addr, ranges []netip.Prefix) bool {
	tcp, ok := peer.(*net.TCPAddr)
	if !ok {
		return false
	}
	// A dual-stack listener reports IPv4 clients in IPv6 form.
	addr := tcp.AddrPort().Addr().Unmap().WithZone("")
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}
