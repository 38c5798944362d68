// Package connstring reads libpq connection strings, and gives the settings for each of their hosts.
package connstring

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
	"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope", "scram_client_key", "scram_server_key",
}

// tlsVersions are libpq's names, in lower case.
var tlsVersions = map[string]uint16{
	"":        0,
	"tlsv1":   tls.VersionTLS10,
	"tlsv1.1": tls.VersionTLS11,
	"tlsv1.2": tls.VersionTLS12,
	"tlsv1.3": tls.VersionTLS13,
}

// parse never returns pgconn's own error, which quotes the string.
func (c Conninfo) parse() (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(string(c))
	if err == nil {
		return config, nil
	}
	if config := c.parseWithAddressesAsHosts(); config != nil {
		return config, nil
	}
	if cause := errors.Unwrap(err); cause != nil && !strings.Contains(err.Error(), "failed to parse as") {
		return nil, fmt.Errorf("the conninfo cannot be used: %w", cause)
	}
	return nil, errors.New("the conninfo is not a valid libpq connection string or URI")
}

// parseWithAddressesAsHosts rescues a list of ports that goes with hostaddr, as
// libpq allows: pgconn matches ports with hosts alone. It returns nil for any other failure.
func (c Conninfo) parseWithAddressesAsHosts() *pgconn.Config {
	onePort, err := pgconn.ParseConfig(string(c.With("port", "5432")))
	if err != nil || onePort.RuntimeParams["hostaddr"] == "" {
		return nil
	}
	config, err := pgconn.ParseConfig(string(c.With("host", onePort.RuntimeParams["hostaddr"])))
	if err != nil {
		return nil
	}
	return config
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
	config, err = c.With("sslmode", "disable").parse() // or hosts may be listed twice
	if err != nil {
		return nil, err
	}
	hosts := []Host{{Name: config.Host, Port: config.Port}}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, Host{Name: fallback.Host, Port: fallback.Port})
	}
	list := config.RuntimeParams["hostaddr"]
	if list == "" {
		return slices.Compact(hosts), nil
	}
	addresses := strings.Split(list, ",")
	if len(hosts) == 1 {
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(addresses) != len(hosts) {
		return nil, fmt.Errorf("the conninfo has %d hosts and %d hostaddr values", len(hosts), len(addresses))
	}
	for i, address := range addresses {
		hosts[i].Addr = address
		if address != "" && strings.HasPrefix(hosts[i].Name, "/") {
			hosts[i].Name = address
		}
	}
	return hosts, nil
}

// OnlyHost is Hosts for a conninfo that must name one.
func (c Conninfo) OnlyHost() (Host, error) {
	hosts, err := c.Hosts()
	if err != nil {
		return Host{}, err
	}
	if len(hosts) != 1 {
		return Host{}, fmt.Errorf("the conninfo names %d hosts, and must name one host", len(hosts))
	}
	return hosts[0], nil
}

// refuseUnenforced rejects demands for security that pgconn cannot meet.
func refuseUnenforced(params map[string]string) error {
	for _, key := range []string{"sslcrl", "sslcrldir", "requirepeer"} {
		if params[key] != "" {
			return fmt.Errorf("the conninfo sets %s, which walproxy cannot enforce", key)
		}
	}
	for _, key := range []string{"ssl_min_protocol_version", "ssl_max_protocol_version"} {
		if _, known := tlsVersions[strings.ToLower(params[key])]; !known {
			return fmt.Errorf("the conninfo's %s is not a TLS version such as TLSv1.2", key)
		}
	}
	if params["gssencmode"] == "require" || params["requiressl"] == "1" {
		return errors.New("the conninfo sets gssencmode=require or requiressl, " +
			"which walproxy cannot enforce; use sslmode")
	}
	return nil
}

// setting matches one keyword and its value, as libpq reads them. A value may be
// missing only at the end, and a backslash there escapes nothing.
var setting = regexp.MustCompile(`(?s)[^=]*=[\s\v]*(?:'(?:[^'\\]|\\.)*'|((?:[^\s\v\\]|\\.)*)(\\?))`)

// For narrows the conninfo to one of its hosts.
func (c Conninfo) For(host Host) Conninfo {
	narrowed := c.With("host", host.Name).With("port", strconv.Itoa(int(host.Port)))
	if strings.Contains(string(c), "hostaddr") {
		return narrowed.With("hostaddr", host.Addr)
	}
	return narrowed
}

// ApplicationName returns the application_name that a conninfo sets, or "". It
// opens none of the files that the conninfo names, which may be on another host.
func (c Conninfo) ApplicationName() string {
	bare := c
	for _, key := range []string{"sslrootcert", "sslcert", "sslkey", "passfile"} {
		bare = bare.With(key, "")
	}
	config, err := bare.With("sslmode", "disable").parse()
	if err != nil {
		return ""
	}
	return config.RuntimeParams["application_name"]
}

// With overrides one keyword.
func (c Conninfo) With(key, value string) Conninfo {
	text := string(c)
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		escaped := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value)
		return Conninfo(closeLastValue(text) + " " + key + "='" + escaped + "'")
	}
	_, rest, _ := strings.Cut(text, "://")
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' { // a password may hold a "?"
		rest = rest[i+1:]
	}
	switch _, query, found := strings.Cut(rest, "?"); {
	case !found:
		text += "?"
	case query != "" && !strings.HasSuffix(query, "&"):
		text += "&"
	}
	return Conninfo(text + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20"))
}

// closeLastValue keeps a value that is empty, or ends in a backslash, from swallowing what is added after it.
func closeLastValue(text string) string {
	settings := setting.FindAllStringSubmatchIndex(text, -1)
	if len(settings) == 0 {
		return text
	}
	last := settings[len(settings)-1]
	bareStart, bareEnd := last[2], last[3] // of a value without quotes; negative for a quoted one
	end := last[1]
	switch {
	case bareStart < 0 || end < len(text):
		return text
	case bareStart == bareEnd:
		return text[:bareEnd] + "''"
	}
	return text[:bareEnd]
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
	tlsConfigs := []*tls.Config{config.TLSConfig}
	for _, fallback := range config.Fallbacks {
		tlsConfigs = append(tlsConfigs, fallback.TLSConfig)
	}
	oldest := tlsVersions[strings.ToLower(config.RuntimeParams["ssl_min_protocol_version"])]
	newest := tlsVersions[strings.ToLower(config.RuntimeParams["ssl_max_protocol_version"])]
	for _, each := range tlsConfigs {
		if each != nil {
			each.MinVersion = max(tls.VersionTLS12, oldest)
			each.MaxVersion = newest
		}
	}
	for _, key := range libpqOnly {
		delete(config.RuntimeParams, key)
	}
	delete(config.RuntimeParams, "replication")
	if config.RuntimeParams["client_encoding"] == "auto" { // libpq's word, not the server's
		delete(config.RuntimeParams, "client_encoding")
	}
	config.ValidateConnect = nil // it would send SQL, which a walsender refuses
	return config, nil
}
