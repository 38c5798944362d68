package config

import (
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/configfile"
)

// Etcd3 makes the proxy a member of Patroni's cluster, which others can name in their replicatefrom tag.
type Etcd3 struct {
	URLs      []string `yaml:"urls" required:"true"`
	Namespace string   `yaml:"namespace" default:"/service"`
	Scope     string   `yaml:"scope" required:"true"`
	// APIURL is where the proxy answers Patroni. Members stream from its host, at the port of listen.
	APIURL string        `yaml:"api_url" required:"true"`
	TTL    time.Duration `yaml:"ttl" default:"10s" min:"3s"`
	User   string        `yaml:"user" reload:"true"`
	// Password is filled from PasswordFile by loading.
	Password     Secret `yaml:"password" reload:"true"`
	PasswordFile string `yaml:"password_file" format:"path" reload:"true"`
	CAFile       string `yaml:"ca_file" format:"path" reload:"true"`
	CertFile     string `yaml:"cert_file" format:"path" reload:"true"`
	KeyFile      string `yaml:"key_file" format:"path" reload:"true"`
}

// Prefix is what the names of the cluster's keys begin with.
func (e *Etcd3) Prefix() string { return path.Join("/", e.Namespace, e.Scope) + "/" }

// API returns APIURL, which Validate has accepted.
func (e *Etcd3) API() *url.URL {
	api, _ := url.Parse(e.APIURL)
	return api
}

// UsesTLS reports that etcd is reached over TLS.
func (e *Etcd3) UsesTLS() bool { return isHTTPS(e.URLs[0]) }

func isHTTPS(endpoint string) bool { return strings.HasPrefix(strings.ToLower(endpoint), "https:") }

// Validate checks the keys, trims the URLs' slashes, and reads PasswordFile.
func (e *Etcd3) Validate(s configfile.Section) error {
	if len(e.URLs) == 0 {
		return s.At("urls").Errorf("is required")
	}
	for i, endpoint := range e.URLs {
		e.URLs[i] = strings.TrimRight(strings.TrimSpace(endpoint), "/")
		if !isEndpoint(e.URLs[i]) || isHTTPS(e.URLs[i]) != e.UsesTLS() {
			return s.At("urls").Errorf("expected http://HOST:PORT for all, or https://HOST:PORT for all; " +
				"a login goes in patroni.etcd3.user and patroni.etcd3.password")
		}
	}
	e.APIURL = strings.TrimRight(e.APIURL, "/")
	switch {
	case !isEndpoint(e.APIURL) || e.API().Port() == "":
		return s.At("api_url").Errorf("expected this proxy's host and a free port, as in http://proxy1:8008")
	case (e.CertFile == "") != (e.KeyFile == ""):
		return s.At("key_file").Errorf("cert_file and key_file go together")
	case e.CAFile+e.CertFile != "" && !e.UsesTLS():
		return s.At("urls").Errorf("must be https:// for ca_file or cert_file to be used")
	}
	return readLogin(s, e.User, &e.Password, e.PasswordFile)
}

// checkMember refuses a proxy that Patroni could not take as a member.
func (r *Run) checkMember(s configfile.Section) error {
	etcd := r.Patroni.Etcd3
	name := r.Upstream.ApplicationName
	switch {
	case etcd == nil:
		return nil
	case strings.Contains(name, "/"):
		return s.At("upstream").Errorf("with patroni.etcd3, application_name is the member's name, and cannot have a /")
	case r.Upstream.Slot != MemberSlot(name):
		return s.At("upstream").Errorf("with patroni.etcd3, slot must be %q: Patroni keeps that slot "+
			"on the leader for the member %q, and it would hold WAL for ever", MemberSlot(name), name)
	case isHTTPS(etcd.APIURL) && r.TLS.CertFile == "":
		return s.At("patroni").Errorf("an https:// etcd3.api_url needs tls.cert_file")
	}
	return nil
}

// MemberSlot returns the name that Patroni gives a member's slot.
func MemberSlot(member string) string {
	const longest = 63
	var slot strings.Builder
	for _, c := range strings.ToLower(member) {
		switch {
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9':
			slot.WriteRune(c)
		case c == '_', c == '-', c == '.':
			slot.WriteByte('_')
		default:
			fmt.Fprintf(&slot, "u%04d", c)
		}
	}
	return slot.String()[:min(slot.Len(), longest)]
}
