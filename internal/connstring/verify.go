package connstring

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// verifier judges a server's certificate as libpq does.
type verifier struct {
	// roots is nil for the system's.
	roots *x509.CertPool
	// intermediates may complete a chain, and cannot end it.
	intermediates []*x509.Certificate
	// revocations is nil if no list is to be consulted.
	revocations *revocations
	// host is empty if any name will do.
	host string
}

func (s *settings) verifier(host string) (*verifier, error) {
	v := &verifier{}
	if s.sslMode() == "verify-full" {
		v.host = host
	}
	var bundle []byte
	var err error
	if path := s.rootFile(); path != "" && path != "system" {
		bundle, err = readFile("sslrootcert", path)
		if err != nil {
			return nil, err
		}
		v.roots = x509.NewCertPool()
		if !v.roots.AppendCertsFromPEM(bundle) {
			return nil, errors.New("the sslrootcert file cannot be read as certificates in PEM")
		}
	}
	v.revocations, err = s.revocations(bundle)
	if v.revocations != nil && v.roots != nil {
		v.roots, v.intermediates = splitAuthorities(bundle)
	}
	return v, err
}

// splitAuthorities makes a chain go on to a self-signed root, as libpq's does. Go would
// end it at any certificate of the bundle, and nothing would ask if that one is revoked.
func splitAuthorities(bundle []byte) (roots *x509.CertPool, intermediates []*x509.Certificate) {
	roots = x509.NewCertPool()
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		switch {
		case err != nil: // such as a revocation list
		case bytes.Equal(certificate.RawIssuer, certificate.RawSubject):
			roots.AddCert(certificate)
		default:
			intermediates = append(intermediates, certificate)
		}
	}
	return roots, intermediates
}

func (v *verifier) verify(state tls.ConnectionState) error {
	leaf := state.PeerCertificates[0] // Go ends a handshake without one
	options := x509.VerifyOptions{Roots: v.roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range slices.Concat(state.PeerCertificates[1:], v.intermediates) {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := leaf.Verify(options)
	for _, chain := range chains {
		if err = v.verifyChain(chain); err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("tls: failed to verify certificate: %w", err)
	}
	return nil
}

func (v *verifier) verifyChain(chain []*x509.Certificate) error {
	if v.revocations != nil {
		if err := v.revocations.check(chain); err != nil {
			return err
		}
	}
	if v.host == "" {
		return nil
	}
	return verifyName(chain, v.host)
}

// verifyName adds two rules of libpq's to Go's. An address may match a DNS name. And
// the common name counts, unless there is an alternative name of the host's own kind.
func verifyName(chain []*x509.Certificate, host string) error {
	leaf := chain[0]
	mismatch := leaf.VerifyHostname(host)
	if mismatch == nil || slices.ContainsFunc(leaf.DNSNames, func(name string) bool { return matches(name, host) }) {
		return nil
	}
	ownKind := len(leaf.DNSNames)
	if net.ParseIP(host) != nil {
		ownKind = len(leaf.IPAddresses)
	}
	switch name := CommonName(leaf); {
	case ownKind > 0:
		return mismatch
	case !matches(name, host):
		return fmt.Errorf("x509: certificate is for the common name %q, not %s", name, host)
	case slices.ContainsFunc(chain[1:], constrainsNames): // Go has held only the alternative names to that
		return errors.New("x509: under an authority with name constraints, a certificate needs a subjectAltName")
	}
	return nil
}

func constrainsNames(authority *x509.Certificate) bool {
	return len(authority.PermittedDNSDomains)+len(authority.ExcludedDNSDomains)+
		len(authority.PermittedIPRanges)+len(authority.ExcludedIPRanges) > 0
}

// CommonName returns the first of several, as libpq and PostgreSQL do. Subject.CommonName is the last.
func CommonName(certificate *x509.Certificate) string {
	for _, part := range certificate.Subject.Names {
		if part.Type.Equal(asn1.ObjectIdentifier{2, 5, 4, 3}) {
			name, _ := part.Value.(string)
			return name
		}
	}
	return ""
}

// matches lets a leading "*." stand for exactly one label.
func matches(pattern, host string) bool {
	if domain, isWildcard := strings.CutPrefix(pattern, "*."); isWildcard {
		label, rest, _ := strings.Cut(host, ".")
		return label != "" && rest != "" && equalInASCII(domain, rest)
	}
	return equalInASCII(pattern, host)
}

// equalInASCII ignores case. The lengths keep out look-alikes, such as the Kelvin sign for k.
func equalInASCII(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }
