package config

import (
	"strings"

	"github.com/walproxy/walproxy/internal/configfile"
)

// Patroni says how to reach the REST API of the cluster's members.
type Patroni struct {
	URLs []string `yaml:"urls" reload:"true"`
	User string   `yaml:"user" reload:"true"`
	// Password is filled from PasswordFile by loading.
	Password     Secret `yaml:"password" reload:"true"`
	PasswordFile string `yaml:"password_file" format:"path" reload:"true"`
	CAFile       string `yaml:"ca_file" format:"path" reload:"true"`
	CertFile     string `yaml:"cert_file" format:"path" reload:"true"`
	KeyFile      string `yaml:"key_file" format:"path" reload:"true"`
	Etcd3        *Etcd3 `yaml:"etcd3"`
}

// Enabled reports whether there is a Patroni to ask.
func (p *Patroni) Enabled() bool { return len(p.URLs) > 0 }

// Validate checks the keys, trims the URLs' slashes, and reads PasswordFile.
func (p *Patroni) Validate(s configfile.Section) error {
	for i, url := range p.URLs {
		p.URLs[i] = strings.TrimRight(strings.TrimSpace(url), "/")
		if !isEndpoint(p.URLs[i]) {
			return s.At("urls").Errorf("expected http://HOST:PORT or https://HOST:PORT, and nothing else; " +
				"a login goes in patroni.user and patroni.password")
		}
	}
	if (p.CertFile == "") != (p.KeyFile == "") {
		return s.At("key_file").Errorf("cert_file and key_file go together")
	}
	if !p.Enabled() && p.User+p.CAFile+p.CertFile != "" {
		return s.At("urls").Errorf("is required by the other patroni keys")
	}
	return readLogin(s, p.User, &p.Password, p.PasswordFile)
}

// readLogin fills password from passwordFile, if that is given.
func readLogin(s configfile.Section, user string, password *Secret, passwordFile string) (err error) {
	if passwordFile != "" {
		if *password != "" {
			return s.At("password_file").Errorf("give either password or password_file, not both")
		}
		*password, err = readPasswordFile(s.At("password_file"), passwordFile)
		if err != nil {
			return err
		}
	}
	if (user == "") != (*password == "") {
		return s.At("user").Errorf("a user and a password go together")
	}
	return nil
}
