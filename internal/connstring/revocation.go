package connstring

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// revocationList is Go's older type. The newer cannot hold version 1, which `openssl ca -gencrl` writes by default.
type revocationList = pkix.CertificateList //nolint:staticcheck

// revocations are the lists of sslcrl and sslcrldir.
type revocations struct{ lists []*revocationList }

// hashedList is the name that `openssl rehash` gives a list.
var hashedList = regexp.MustCompile(`^[0-9a-f]{8}\.r\d+$`)

// judgeRevocationPath is stricter than libpq, which passes over a missing file and then checks nothing.
func judgeRevocationPath(path string) *objection {
	if _, err := os.Stat(path); err != nil {
		return &objection{
			text:    fmt.Sprintf("cannot be read, so walproxy cannot enforce it: %v", withoutPath(err)),
			refuses: true,
		}
	}
	return nil
}

// revocations returns nil if there are none to consult. Otherwise those among the root certificates count too.
func (s *settings) revocations(rootBundle []byte) (*revocations, error) {
	path, dir := s.values["sslcrl"], s.values["sslcrldir"]
	if dir == "" && rootBundle != nil {
		path = s.file("sslcrl", "root.crl")
	}
	if path == "" && dir == "" {
		return nil, nil
	}
	r := &revocations{}
	if path != "" {
		if err := r.addFile("sslcrl", path); err != nil {
			return nil, err
		}
	}
	if dir != "" {
		if err := r.addDirectory(dir); err != nil {
			return nil, err
		}
	}
	return r, r.add("sslrootcert", rootBundle)
}

func (r *revocations) addDirectory(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("sslcrldir cannot be read: %w", withoutPath(err))
	}
	for _, entry := range entries {
		if !hashedList.MatchString(entry.Name()) {
			continue
		}
		if err := r.addFile("sslcrldir", filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (r *revocations) addFile(key, path string) error {
	content, err := readFile(key, path)
	if err != nil {
		return err
	}
	before := len(r.lists)
	if err := r.add(key, content); err != nil {
		return err
	}
	if len(r.lists) == before {
		return fmt.Errorf("the %s file has no revocation list in PEM", key)
	}
	return nil
}

func (r *revocations) add(key string, content []byte) error {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "X509 CRL" {
			continue
		}
		list, err := x509.ParseDERCRL(block.Bytes) //nolint:staticcheck // see revocationList
		if err != nil {
			return fmt.Errorf("the %s file has a malformed revocation list", key)
		}
		r.lists = append(r.lists, list)
	}
	return nil
}

// check requires a current list from each authority of a chain, as libpq does.
func (r *revocations) check(chain []*x509.Certificate) error {
	for i, certificate := range chain {
		issuer := certificate
		if i+1 < len(chain) {
			issuer = chain[i+1]
		}
		isCovered := false
		for _, list := range r.lists {
			if !speaksFor(list, issuer) {
				continue
			}
			isCovered = true
			if slices.ContainsFunc(list.TBSCertList.RevokedCertificates, func(entry pkix.RevokedCertificate) bool {
				return entry.SerialNumber.Cmp(certificate.SerialNumber) == 0
			}) {
				return fmt.Errorf("x509: the certificate of %q is revoked", certificate.Subject)
			}
		}
		if !isCovered {
			return fmt.Errorf("x509: sslcrl and sslcrldir have no current, complete list from %q", issuer.Subject)
		}
	}
	return nil
}

// speaksFor is false for a list with a critical extension, which makes it a part of the whole.
func speaksFor(list *revocationList, issuer *x509.Certificate) bool {
	now, content := time.Now(), list.TBSCertList
	switch {
	case now.Before(content.ThisUpdate), !content.NextUpdate.IsZero() && now.After(content.NextUpdate):
		return false
	case slices.ContainsFunc(content.Extensions, func(e pkix.Extension) bool { return e.Critical }):
		return false
	case issuer.KeyUsage != 0 && issuer.KeyUsage&x509.KeyUsageCRLSign == 0:
		return false
	}
	return issuer.CheckCRLSignature(list) == nil //nolint:staticcheck // see revocationList
}
