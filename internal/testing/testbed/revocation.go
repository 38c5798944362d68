package testbed

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"time"
)

// Certify makes a certificate of any shape, with name as its common name. Without an issuer it signs itself.
func (b *Bed) Certify(name string, issuer *Certificate, template x509.Certificate) *Certificate {
	b.Helper()
	return b.certify(name, issuer, &template)
}

// RevocationList returns an authority's list in PEM. It is of version 1, as OpenSSL writes by default.
func (c *Certificate) RevocationList(expiry time.Time, revoked ...*Certificate) string {
	c.bed.Helper()
	ecdsaWithSHA256 := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}}
	content := pkix.TBSCertificateList{ //nolint:staticcheck // its successor has only version 2
		Signature:  ecdsaWithSHA256,
		Issuer:     c.cert.Subject.ToRDNSequence(),
		ThisUpdate: c.cert.NotBefore,
		NextUpdate: expiry.UTC(),
	}
	for _, each := range revoked {
		content.RevokedCertificates = append(content.RevokedCertificates,
			pkix.RevokedCertificate{SerialNumber: each.cert.SerialNumber, RevocationTime: c.cert.NotBefore})
	}
	signed, err := asn1.Marshal(content)
	c.bed.Must(err)
	digest := sha256.Sum256(signed)
	signature, err := ecdsa.SignASN1(rand.Reader, c.key, digest[:])
	c.bed.Must(err)
	der, err := asn1.Marshal(pkix.CertificateList{ //nolint:staticcheck // as above
		TBSCertList:        content,
		SignatureAlgorithm: ecdsaWithSHA256,
		SignatureValue:     asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)},
	})
	c.bed.Must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
}
