package config

import (
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/configfile"
)

// Access says who may connect, and how.
type Access struct {
	Users  []User `yaml:"users" required:"true"`
	TLS    TLS    `yaml:"tls"`
	Limits Limits `yaml:"limits"`
}

// Validate checks the users against each other and against tls.
func (a *Access) Validate(s configfile.Section) error {
	seen := make(map[string]bool, len(a.Users))
	for i, user := range a.Users {
		switch at := s.Item("users", i); {
		case seen[user.Name]:
			return at.Errorf("user %q is listed twice", user.Name)
		case user.RequireTLS && a.TLS.CertFile == "":
			return at.Errorf("require_tls needs tls.cert_file and tls.key_file")
		case user.RequireCert && a.TLS.ClientCAFile == "":
			return at.Errorf("require_cert needs tls.client_ca_file")
		}
		seen[user.Name] = true
	}
	return nil
}

// User is a login.
type User struct {
	Name string `yaml:"name" required:"true"`
	// Password is plain text or a SCRAM verifier. Loading fills it from PasswordFile.
	Password     Secret `yaml:"password"`
	PasswordFile string `yaml:"password_file" format:"path"`
	Admin        bool   `yaml:"admin"`
	Passthrough  bool   `yaml:"passthrough"`
	// MergeViews adds the proxy's slots and clients to the views that a pass-through session reads.
	MergeViews bool `yaml:"merge_views"`
	// Addresses are the networks the user may come from; empty means any.
	Addresses   []netip.Prefix `yaml:"addresses"`
	RequireTLS  bool           `yaml:"require_tls"`
	RequireCert bool           `yaml:"require_cert"`
}

const (
	maxUserName     = 63
	maxPasswordFile = 4096
)

var md5Hash = regexp.MustCompile(`^md5[0-9a-f]{32}$`)

// Validate checks the password, which it reads from PasswordFile if there is one.
func (u *User) Validate(s configfile.Section) error {
	if len(u.Name) > maxUserName {
		return s.At("name").Errorf("is longer than %d bytes", maxUserName)
	}
	if u.MergeViews && !u.Passthrough {
		return s.At("merge_views").Errorf("needs passthrough: true")
	}
	at := s.At("password")
	if u.PasswordFile != "" {
		at = s.At("password_file")
		if u.Password != "" {
			return at.Errorf("give either password or password_file, not both")
		}
		var err error
		u.Password, err = readPasswordFile(at, u.PasswordFile)
		if err != nil {
			return err
		}
	}
	switch verifier, err := ParseVerifier(u.Password); {
	case u.Password == "":
		return u.checkWithoutPassword(s)
	case err != nil:
		return at.Errorf("%w", err)
	case md5Hash.MatchString(string(u.Password)):
		return at.Errorf("MD5 hashes are not supported; give the password or its SCRAM-SHA-256 verifier")
	case verifier != nil && u.Passthrough:
		return at.Errorf("passthrough logs in upstream with this password, so it cannot be a SCRAM verifier")
	}
	return nil
}

// checkWithoutPassword allows a login by certificate alone, if that is plainly what the file means.
func (u *User) checkWithoutPassword(s configfile.Section) error {
	if !u.RequireCert {
		return s.At("password").Errorf("every user needs a password, a password_file or require_cert")
	}
	for _, key := range []string{"password", "password_file"} {
		if s.Mentions(key) { // as from a variable or a template that came out empty by mistake
			return s.At(key).Errorf("is empty; leave the key out for a login by certificate alone")
		}
	}
	if u.Passthrough {
		return s.At("passthrough").Errorf("needs a password, with which the proxy logs in upstream as this user")
	}
	return nil
}

// LogsInByCertificate reports a user who is asked for no password.
func (u *User) LogsInByCertificate() bool { return u.RequireCert && u.Password == "" }

func readPasswordFile(at configfile.Place, path string) (Secret, error) {
	data, err := configfile.ReadAtMost(path, maxPasswordFile+1)
	if err != nil {
		return "", at.Errorf("%w", err)
	}
	password := strings.TrimRight(strings.TrimPrefix(string(data), configfile.ByteOrderMark), "\r\n")
	if password == "" || len(data) > maxPasswordFile || strings.ContainsAny(password, "\r\n\x00") {
		return "", at.Errorf("%s must hold one line of UTF-8 text, the password", path)
	}
	return Secret(password), nil
}

// TLS names the server's certificate. Without one, TLS is not offered.
type TLS struct {
	CertFile     string `yaml:"cert_file" format:"path"`
	KeyFile      string `yaml:"key_file" format:"path"`
	ClientCAFile string `yaml:"client_ca_file" format:"path"`
	Required     bool   `yaml:"required"`
}

// Validate checks that the keys come together.
func (t *TLS) Validate(s configfile.Section) error {
	switch {
	case t.CertFile != "" && t.KeyFile == "":
		return s.At("key_file").Errorf("is required with tls.cert_file")
	case t.CertFile == "" && (t.KeyFile != "" || t.ClientCAFile != "" || t.Required):
		return s.At("cert_file").Errorf("is required by the other tls keys")
	}
	return nil
}

// Limits bounds what clients can take up.
type Limits struct {
	MaxConnections int `yaml:"max_connections" default:"2000" min:"1"`
	// MaxLogins bounds logins in progress. The default lets a thousand clients
	// reconnect at once.
	MaxLogins    int           `yaml:"max_logins" default:"1024" min:"1"`
	LoginTimeout time.Duration `yaml:"login_timeout" default:"30s" min:"1ms"`
}

// DefaultLimits returns the limits of a file that sets none.
func DefaultLimits() Limits {
	return configfile.Defaults[Limits]()
}
