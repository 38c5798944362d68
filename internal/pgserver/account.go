package pgserver

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"

	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/saslprep"
)

// PostgreSQL's defaults, so that derived and imported verifiers look alike.
const (
	scramIterations = 4096
	scramSaltLength = 16
)

// saltKey outlives reloads. A salt that changed between two logins, or did
// not, would otherwise tell real users from unknown ones.
var saltKey = randomBytes(sha256.Size)

type account struct {
	user        config.User
	credentials scram.StoredCredentials
}

// mockAccount lets an unknown user go through the same exchange as a real one.
// No password matches it.
func mockAccount(name string) account {
	return account{config.User{Name: name}, scram.StoredCredentials{
		KeyFactors: keyFactors(name),
		StoredKey:  randomBytes(sha256.Size),
		ServerKey:  randomBytes(sha256.Size),
	}}
}

func credentialsOf(user config.User) (scram.StoredCredentials, error) {
	switch verifier, err := config.ParseVerifier(user.Password); {
	case err != nil:
		return scram.StoredCredentials{}, err
	case verifier != nil:
		return *verifier, nil
	case user.LogsInByCertificate():
		return mockAccount(user.Name).credentials, nil
	case user.Password == "":
		return scram.StoredCredentials{}, errors.New("no password")
	}
	client, err := scram.SHA256.NewClientUnprepped("", saslprep.Prepare(string(user.Password)), "")
	if err != nil {
		return scram.StoredCredentials{}, err
	}
	return client.GetStoredCredentialsWithError(keyFactors(user.Name))
}

func keyFactors(name string) scram.KeyFactors {
	mac := hmac.New(sha256.New, saltKey)
	mac.Write([]byte(name))
	return scram.KeyFactors{Salt: string(mac.Sum(nil)[:scramSaltLength]), Iters: scramIterations}
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
