// Package connstring reads libpq connection strings, and gives the settings for each of their hosts.
//
// A keyword means what it means to libpq, or else is warned of or refused: rules.go
// has the table. pgconn finds the hosts and logs in. TLS and the socket are set up here.
package connstring

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgpassfile"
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

func (h Host) isSocket() bool { return strings.HasPrefix(h.Name, "/") && h.Addr == "" }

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
	case upstream.isSocket():
		return Host{Name: "localhost", Port: uint16(port)}, err
	}
	upstream.Port = uint16(port)
	return upstream, err
}

// Conninfo is a libpq connection string or URI. It holds a password, so nothing prints it.
type Conninfo string

// parse returns what pgconn makes of the keywords that are left to it. Each host is listed once.
func (c Conninfo) parse() (*pgconn.Config, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	return c.parseWith(s)
}

func (c Conninfo) parseWith(s *settings) (*pgconn.Config, error) {
	rest := c.With("sslmode", "disable").With("sslrootcert", "").
		With("target_session_attrs", "any").With("connect_timeout", "0")
	if path := s.values["servicefile"]; path != "" {
		rest = rest.With("servicefile", path)
	}
	config, err := pgconn.ParseConfig(string(rest))
	if addresses := s.values["hostaddr"]; err != nil && addresses != "" {
		// pgconn matches a list of ports with hosts alone, and libpq with hostaddr too.
		config, err = pgconn.ParseConfig(string(rest.With("host", addresses)))
	}
	if err != nil {
		return nil, explain(err)
	}
	return config, nil
}

// Hosts lists the hosts in order. It fails for a conninfo that cannot be used.
func (c Conninfo) Hosts() ([]Host, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	config, err := c.parseWith(s)
	if err != nil {
		return nil, err
	}
	hosts := []Host{{Name: config.Host, Port: config.Port}}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, Host{Name: fallback.Host, Port: fallback.Port})
	}
	hosts, err = withAddresses(hosts, s.values["hostaddr"])
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(hosts, func(host Host) bool { return !host.isSocket() }) {
		if err := s.applyTLS(config); err != nil { // only to try its files
			return nil, err
		}
	}
	return hosts, nil
}

func withAddresses(hosts []Host, hostaddr string) ([]Host, error) {
	if hostaddr == "" {
		return slices.Compact(hosts), nil
	}
	addresses := strings.Split(hostaddr, ",")
	if len(hosts) == 1 {
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(addresses) != len(hosts) {
		return nil, invalid(fmt.Sprintf("it has %d hosts and %d hostaddr values", len(hosts), len(addresses)))
	}
	for i, address := range addresses {
		if address != "" && hosts[i].isSocket() {
			hosts[i].Name = address
		}
		hosts[i].Addr = address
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

// Warnings name each keyword that does not mean here what it means to libpq.
func (c Conninfo) Warnings() []string {
	s, err := c.settings()
	if err != nil { // Hosts reports it
		return nil
	}
	return append(s.warnings, s.tlsWarnings()...)
}

// WarningsForEachHost is Warnings for a conninfo whose hosts are all needed, whatever state they are in.
func (c Conninfo) WarningsForEachHost() []string {
	warnings := c.Warnings()
	if target := c.Target(); target != "" && target != "any" {
		warnings = append(warnings, "target_session_attrs has no effect: each host is used, whatever its state")
	}
	return warnings
}

// For narrows the conninfo to one of its hosts.
func (c Conninfo) For(host Host) Conninfo {
	narrowed := c.With("host", host.Name).With("port", strconv.Itoa(int(host.Port)))
	if s, err := c.settings(); err == nil && (s.values["hostaddr"] != "" || environment()["hostaddr"] != "") {
		return narrowed.With("hostaddr", host.Addr)
	}
	return narrowed
}

// ApplicationName returns the application_name in force, or "". It opens none of
// the certificates that the conninfo names, which may be on another host.
func (c Conninfo) ApplicationName() string {
	s, err := c.settings()
	if err != nil {
		return c.Value("application_name")
	}
	return s.values["application_name"]
}

// Database returns the database that the conninfo names, or "".
func (c Conninfo) Database() string {
	config, err := c.parse()
	if err != nil {
		return ""
	}
	return config.Database
}

// Name is ApplicationName, or without one the fallback_application_name.
func (c Conninfo) Name() string {
	s, err := c.settings()
	if err != nil {
		return ""
	}
	return s.name()
}

func (s *settings) name() string {
	if name, isSet := s.values["application_name"]; isSet {
		return name
	}
	return s.values["fallback_application_name"]
}

// Config returns the settings for one host, with its own TLS name and its own
// line of the password file. The caller adds the kind of connection.
func (c Conninfo) Config(host Host) (*pgconn.Config, error) {
	c = c.With("host", host.Name).With("port", strconv.Itoa(int(host.Port)))
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	config, err := c.parseWith(s)
	if err != nil {
		return nil, err
	}
	config.ConnectTimeout = s.connectTimeout()
	config.DialFunc = s.dialer().DialContext
	if host.Addr != "" {
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{host.Addr}, nil }
	}
	s.setStartupParams(config.RuntimeParams)
	if host.isSocket() {
		config.Password = cmp.Or(config.Password, s.socketPassword(config))
		return config, nil
	}
	return config, s.applyTLS(config)
}

// setStartupParams leaves only what is meant for the server. pgconn would send every keyword that it does not know.
func (s *settings) setStartupParams(params map[string]string) {
	for key := range keywords {
		delete(params, key)
	}
	for key, value := range map[string]string{
		"application_name": s.name(),
		"options":          s.values["options"],
		"client_encoding":  s.values["client_encoding"],
	} {
		if value != "" {
			params[key] = value
		}
	}
	if params["client_encoding"] == "auto" { // libpq's word, not the server's
		delete(params, "client_encoding")
	}
}

// socketPassword looks in the password file under the socket's directory. pgconn looks only under "localhost".
func (s *settings) socketPassword(config *pgconn.Config) string {
	file, err := pgpassfile.ReadPassfile(cmp.Or(s.values["passfile"], inHome(".pgpass")))
	if err != nil { // libpq too goes on without
		return ""
	}
	return file.FindPassword(config.Host, strconv.Itoa(int(config.Port)), config.Database, config.User)
}
