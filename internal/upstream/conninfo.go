// Package upstream is the client side of the replication protocol: it connects
// to a primary, a proxy or a tap, runs commands, and carries the stream.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Host is one of a conninfo's hosts. Name may be a socket directory.
type Host struct {
	Name string
	Port uint16
	// Addr, from hostaddr, is dialled in place of Name.
	Addr string
}

func (h Host) String() string { return net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port))) }

// TapHost resolves upstream.tap, where ":5434" means that port on the upstream's host.
func TapHost(address string, upstream Host) (Host, error) {
	name, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Host{}, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case name != "":
		return Host{Name: name, Port: uint16(port)}, err
	case strings.HasPrefix(upstream.Name, "/") && upstream.Addr == "":
		return Host{Name: "localhost", Port: uint16(port)}, err
	}
	upstream.Port = uint16(port)
	return upstream, err
}

// Conninfo is a libpq connection string or URI. It holds a password, so nothing prints it.
type Conninfo string

// libpqOnly are libpq's keywords that pgconn would pass to the server, which
// refuses them. Those not applied below tune things that walproxy does its own way.
var libpqOnly = []string{
	"hostaddr", "fallback_application_name", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count",
	"tcp_user_timeout", "sslcompression", "ssl_min_protocol_version", "ssl_max_protocol_version", "sslkeylogfile",
	"gssencmode", "gsslib", "gssdelegation", "load_balance_hosts", "sslcrl", "sslcrldir", "requirepeer", "requiressl",
}

// parse never returns pgconn's own error, which quotes the string.
func (c Conninfo) parse() (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(string(c))
	if err == nil {
		return config, nil
	}
	if cause := errors.Unwrap(err); cause != nil && !strings.Contains(err.Error(), "failed to parse as") {
		return nil, fmt.Errorf("the conninfo cannot be used: %w", cause)
	}
	return nil, errors.New("the conninfo is not a valid libpq connection string or URI")
}

// Hosts lists the hosts in order.
func (c Conninfo) Hosts() ([]Host, error) {
	config, err := c.parse()
	if err != nil {
		return nil, err
	}
	if err := refuseUnenforced(config.RuntimeParams); err != nil {
		return nil, err
	}
	hosts := []Host{{Name: config.Host, Port: config.Port}}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, Host{Name: fallback.Host, Port: fallback.Port})
	}
	hosts = slices.Compact(hosts) // sslmode=prefer lists each twice
	list := config.RuntimeParams["hostaddr"]
	if list == "" {
		return hosts, nil
	}
	addresses := strings.Split(list, ",")
	if len(hosts) == 1 {
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(addresses) != len(hosts) {
		return nil, fmt.Errorf("the conninfo has %d hosts and %d hostaddr values", len(hosts), len(addresses))
	}
	for i, address := range addresses {
		if hosts[i].Addr = address; address != "" && strings.HasPrefix(hosts[i].Name, "/") {
			hosts[i].Name = address
		}
	}
	return hosts, nil
}

// refuseUnenforced rejects demands for security that pgconn cannot meet.
func refuseUnenforced(params map[string]string) error {
	for _, key := range []string{"sslcrl", "sslcrldir", "requirepeer"} {
		if params[key] != "" {
			return fmt.Errorf("the conninfo sets %s, which walproxy cannot enforce", key)
		}
	}
	if params["gssencmode"] == "require" || params["requiressl"] == "1" {
		return errors.New("the conninfo sets gssencmode=require or requiressl, which walproxy cannot enforce; use sslmode")
	}
	return nil
}

var (
	// danglingKey ends a string whose last value is empty, and would swallow whatever came next.
	danglingKey = regexp.MustCompile(`(^|\s)\w+\s*=\s*$`)
	// uriWithQuery finds a "?" that is not part of the user name or password.
	uriWithQuery = regexp.MustCompile(`^\w+://([^@/]*@[^?]*|[^@/]*/[^?]*|[^@/?]*)\?([^@]*$|.*=)`)
)

// With overrides one keyword.
func (c Conninfo) With(key, value string) Conninfo {
	text := string(c)
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		if danglingKey.MatchString(text) {
			text += "''"
		}
		return Conninfo(text + " " + key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'")
	}
	switch {
	case !uriWithQuery.MatchString(text):
		text += "?"
	case !strings.HasSuffix(text, "?") && !strings.HasSuffix(text, "&"):
		text += "&"
	}
	return Conninfo(text + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20"))
}

// Config returns the settings for one host, with its own TLS name and its own
// line of the password file. The caller adds the kind of connection.
func (c Conninfo) Config(host Host) (*pgconn.Config, error) {
	config, err := c.With("host", host.Name).With("port", strconv.Itoa(int(host.Port))).parse()
	if err != nil {
		return nil, err
	}
	if host.Addr != "" {
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{host.Addr}, nil }
	}
	versions := map[string]uint16{"TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13}
	tlsConfigs := []*tls.Config{config.TLSConfig}
	for _, fallback := range config.Fallbacks {
		tlsConfigs = append(tlsConfigs, fallback.TLSConfig)
	}
	for _, each := range tlsConfigs {
		if each != nil {
			each.MinVersion = versions[config.RuntimeParams["ssl_min_protocol_version"]]
			each.MaxVersion = versions[config.RuntimeParams["ssl_max_protocol_version"]]
		}
	}
	for _, key := range libpqOnly {
		delete(config.RuntimeParams, key)
	}
	delete(config.RuntimeParams, "replication")
	config.ValidateConnect = nil // it would send SQL, which a walsender refuses
	return config, nil
}
