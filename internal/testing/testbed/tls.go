package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Certificate is a key pair in PEM files.
type Certificate struct {
	CertFile, KeyFile string

	bed  *Bed
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Authority makes a certificate authority.
func (b *Bed) Authority(name string) *Certificate {
	b.Helper()
	return b.certify(name, nil, &x509.Certificate{
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
}

// Issue makes a certificate that is good for a server on loopback, and for a
// client that logs in as name.
func (c *Certificate) Issue(name string) *Certificate {
	c.bed.Helper()
	return c.bed.certify(name, c, &x509.Certificate{
		DNSNames:    []string{"localhost", "127.0.0.1"}, // libpq 14 ignores IP entries
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// ForPostgres makes a server offer TLS with this certificate.
func (c *Certificate) ForPostgres() Option {
	return SetAll(Settings{"ssl": "on", "ssl_cert_file": c.CertFile, "ssl_key_file": c.KeyFile})
}

// ForWalproxy makes a proxy or a tap offer TLS with this certificate.
func (c *Certificate) ForWalproxy() Option {
	return SetAll(Settings{"tls.cert_file": c.CertFile, "tls.key_file": c.KeyFile})
}

// certify signs template with issuer's key, or with its own if issuer is nil.
func (b *Bed) certify(name string, issuer *Certificate, template *x509.Certificate) *Certificate {
	b.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	b.Must(err)
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(0, 0, 7)
	if issuer == nil {
		issuer = &Certificate{cert: template, key: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	b.Must(err)
	cert, err := x509.ParseCertificate(certDER)
	b.Must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	b.Must(err)
	return &Certificate{
		CertFile: b.WriteFile(name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		KeyFile:  b.WriteFile(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
		bed:      b, cert: cert, key: key,
	}
}
