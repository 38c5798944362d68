package connstring

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// alpnProtocol is what a server must answer in a direct handshake, to show that it is no other service.
const alpnProtocol = "postgresql"

// sslModes are in order of strength.
var sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// tlsVersions are libpq's names, in lower case.
var tlsVersions = map[string]uint16{
	"tlsv1":   tls.VersionTLS10,
	"tlsv1.1": tls.VersionTLS11,
	"tlsv1.2": tls.VersionTLS12,
	"tlsv1.3": tls.VersionTLS13,
}

func judgeTLSVersion(name string) *objection {
	switch version := tlsVersions[strings.ToLower(name)]; {
	case version == 0:
		return &objection{text: "is not a TLS version such as TLSv1.2", refuses: true}
	case version < tls.VersionTLS12:
		return &objection{text: "is below TLSv1.2, the oldest version that walproxy uses"}
	}
	return nil
}

func (s *settings) tlsVersion(key string) uint16 { return tlsVersions[strings.ToLower(s.values[key])] }

func (s *settings) isDirect() bool { return s.values["sslnegotiation"] == "direct" }

// sslMode is raised for the combinations that libpq refuses as too weak.
func (s *settings) sslMode() string {
	mode := cmp.Or(s.values["sslmode"], "prefer")
	switch {
	case s.values["sslrootcert"] == "system":
		return "verify-full"
	case mode == "prefer" && s.isDirect():
		return "require"
	}
	return mode
}

// verifies reports that the server's certificate must come from a trusted authority.
func (s *settings) verifies() bool {
	mode := s.sslMode()
	return strings.HasPrefix(mode, "verify-") || mode == "require" && s.rootFile() != ""
}

func (s *settings) rootFile() string { return s.file("sslrootcert", "root.crt") }

// tlsWarnings are about keywords that are each in order, and together are not what they are to libpq.
func (s *settings) tlsWarnings() (warnings []string) {
	mode, given := s.sslMode(), s.values["sslmode"]
	if given != "" && given != mode {
		warnings = append(warnings,
			"sslmode is too weak for sslrootcert=system or sslnegotiation=direct, and is taken for "+mode)
	}
	if s.isDirect() && (mode == "disable" || mode == "allow") {
		warnings = append(warnings, "sslnegotiation=direct does not make TLS a must; set sslmode=require or above")
	}
	if mode == "disable" {
		return warnings
	}
	if s.verifies() && s.rootFile() == "" {
		warnings = append(warnings, "sslmode="+mode+" has no sslrootcert, so every authority of this system "+
			"is trusted, where libpq would refuse; name the file, or set sslrootcert=system")
	}
	for _, key := range []string{"sslrootcert", "sslcrl", "sslcrldir"} {
		if s.values[key] != "" && !s.verifies() {
			warnings = append(warnings, key+" has no effect, since the server's certificate is not verified; "+
				"set sslmode=verify-full and sslrootcert")
		}
	}
	if newest := s.tlsVersion("ssl_max_protocol_version"); newest != 0 &&
		newest < s.tlsVersion("ssl_min_protocol_version") {
		warnings = append(warnings, "ssl_min_protocol_version is above ssl_max_protocol_version, so TLS cannot be used")
	}
	return warnings
}

// applyTLS gives a config for one TCP host its attempts, with TLS and without. pgconn's
// own would refuse certificates and keys that libpq takes, and read no revocation list.
func (s *settings) applyTLS(config *pgconn.Config) error {
	mode := s.sslMode()
	if mode == "disable" {
		return nil
	}
	secure, err := s.tlsConfig(config.Host)
	if err != nil {
		return invalid(err.Error())
	}
	second := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port}
	switch mode {
	case "allow":
		second.TLSConfig = secure
		config.Fallbacks = []*pgconn.FallbackConfig{second}
	case "prefer":
		config.TLSConfig = secure
		config.Fallbacks = []*pgconn.FallbackConfig{second}
	default:
		config.TLSConfig = secure
	}
	if s.isDirect() {
		secure.NextProtos = []string{alpnProtocol}
		config.AfterNetConnect = requireALPN
	}
	return nil
}

func (s *settings) tlsConfig(host string) (*tls.Config, error) {
	if !slices.Contains(sslModes, s.sslMode()) {
		return nil, errors.New("sslmode is invalid; expected one of " + strings.Join(sslModes, ", "))
	}
	config := &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection does it, by libpq's rules
		MinVersion:         max(tls.VersionTLS12, s.tlsVersion("ssl_min_protocol_version")),
		MaxVersion:         s.tlsVersion("ssl_max_protocol_version"),
	}
	if sni := s.values["sslsni"]; sni == "" || sni == "1" {
		config.ServerName = host // Go sends none for an address
	}
	var err error
	config.Certificates, err = s.clientCertificates()
	if err != nil || !s.verifies() {
		return config, err
	}
	check, err := s.verifier(host)
	if err != nil {
		return nil, err
	}
	config.VerifyConnection = check.verify
	return config, nil
}

func requireALPN(ctx context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return conn, nil
	}
	if err := secure.HandshakeContext(ctx); err != nil {
		return conn, err
	}
	if secure.ConnectionState().NegotiatedProtocol != alpnProtocol {
		return conn, errors.New("tls: with sslnegotiation=direct, the server must name PostgreSQL's protocol by ALPN")
	}
	return conn, nil
}
