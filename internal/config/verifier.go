package config

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/xdg-go/scram"
)

var (
	verifierParts  = regexp.MustCompile(`^SCRAM-SHA-256\$(\d+):([^$]+)\$([^:]+):(.+)$`)
	errBadVerifier = errors.New("malformed SCRAM verifier; " +
		"expected SCRAM-SHA-256$iterations:salt$stored_key:server_key, as in pg_authid.rolpassword")
)

// ParseVerifier reads a password in the form of pg_authid.rolpassword. It
// returns nil, nil for a plain password.
func ParseVerifier(password Secret) (*scram.StoredCredentials, error) {
	if !strings.HasPrefix(string(password), "SCRAM-SHA-256$") {
		return nil, nil
	}
	parts := verifierParts.FindStringSubmatch(string(password))
	if parts == nil {
		return nil, errBadVerifier
	}
	iterations, iterationsErr := strconv.Atoi(parts[1])
	salt, saltErr := base64.StdEncoding.DecodeString(parts[2])
	storedKey, storedErr := base64.StdEncoding.DecodeString(parts[3])
	serverKey, serverErr := base64.StdEncoding.DecodeString(parts[4])
	if errors.Join(iterationsErr, saltErr, storedErr, serverErr) != nil ||
		iterations < 1 || len(storedKey) != sha256.Size || len(serverKey) != sha256.Size {
		return nil, errBadVerifier
	}
	return &scram.StoredCredentials{
		KeyFactors: scram.KeyFactors{Salt: string(salt), Iters: iterations},
		StoredKey:  storedKey,
		ServerKey:  serverKey,
	}, nil
}
