package connstring

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/youmark/pkcs8"
)

var errNoKeyPassword = errors.New("the sslkey file is encrypted, and sslpassword is not set")

// clientCertificates returns that of sslcert and sslkey, if there is one.
func (s *settings) clientCertificates() ([]tls.Certificate, error) {
	certPath, keyPath := s.file("sslcert", "postgresql.crt"), s.file("sslkey", "postgresql.key")
	isNamed := s.values["sslcert"] != "" || s.values["sslkey"] != ""
	switch {
	case s.values["sslcertmode"] == "disable", !isNamed && (certPath == "" || keyPath == ""):
		return nil, nil
	case certPath == "" || keyPath == "":
		return nil, errors.New("sslcert and sslkey go together")
	}
	certificates, err := readFile("sslcert", certPath)
	if err != nil {
		return nil, err
	}
	stored, err := readFile("sslkey", keyPath)
	if err != nil && strings.Contains(keyPath, ":") {
		return nil, fmt.Errorf("%w; walproxy has no OpenSSL engines", err)
	}
	if err != nil {
		return nil, err
	}
	key, err := plainKey(stored, s.values["sslpassword"])
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificates, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	if err != nil {
		return nil, fmt.Errorf("sslcert must be a certificate in PEM, and sslkey its key in PEM or DER: %w", err)
	}
	return []tls.Certificate{pair}, nil
}

// plainKey returns the DER of a key file in any of libpq's formats.
func plainKey(stored []byte, password string) ([]byte, error) {
	block, rest := pem.Decode(stored)
	if block == nil {
		return stored, nil
	}
	for ; block != nil; block, rest = pem.Decode(rest) {
		isTraditional := x509.IsEncryptedPEMBlock(block) //nolint:staticcheck // weak, but libpq reads it
		switch {
		case isTraditional, block.Type == "ENCRYPTED PRIVATE KEY":
			return decryptKey(block, password, isTraditional)
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			return block.Bytes, nil
		}
	}
	return nil, errors.New("the sslkey file has no private key")
}

func decryptKey(block *pem.Block, password string, isTraditional bool) (der []byte, err error) {
	if password == "" {
		return nil, errNoKeyPassword
	}
	if isTraditional {
		der, err = x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // as above
	} else {
		der, err = decryptPKCS8(block.Bytes, password)
	}
	if err != nil {
		return nil, fmt.Errorf("the sslkey file cannot be decrypted with sslpassword: %w", err)
	}
	return der, nil
}

func decryptPKCS8(encrypted []byte, password string) ([]byte, error) {
	key, err := pkcs8.ParsePKCS8PrivateKey(encrypted, []byte(password))
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}
