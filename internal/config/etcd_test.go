package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func loadWithEtcd(t *testing.T, upstream, etcd string) (*Run, error) {
	path := filepath.Join(t.TempDir(), "walproxy.yaml")
	text := "data_dir: /d\nusers: [{name: a, password: b}]\nupstream: {conninfo: host=db, " + upstream + "}\n" +
		"patroni:\n  etcd3: {scope: main, " + etcd + "}\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadRun(path)
}

func TestEtcdKeysAreChecked(t *testing.T) {
	const urls, api = "urls: ['http://e:2379'], ", "api_url: 'http://p1:8008', "
	file, err := loadWithEtcd(t, "application_name: Proxy-1.a+b, slot: proxy_1_au0043b", urls+api+"namespace: pg//x/")
	if err != nil || file.Patroni.Etcd3.Prefix() != "/pg/x/main/" {
		t.Errorf("got %+v, %v", file, err)
	}
	for _, c := range []struct{ upstream, etcd, want string }{
		{"application_name: p1", urls + api, `slot must be "p1"`},
		{"application_name: a/b", urls + api, "cannot have a /"},
		{"", api, "patroni.etcd3.urls: is required"},
		{"", "urls: [], " + api, "patroni.etcd3.urls: is required"},
		{"", "urls: ['http://e:1', 'https://f:1'], " + api, "for all"},
		{"", "urls: ['http://me:hunter2@e:1'], " + api, "a login goes in"},
		{"", urls + "api_url: 'http://p1'", "a free port"},
		{"", urls + "api_url: 'https://p1:8008'", "needs tls.cert_file"},
		{"", urls + api + "ca_file: /ca", "must be https://"},
		{"", urls + api + "password: hunter2", "go together"},
		{"", urls + api + "ttl: 1s", "patroni.etcd3.ttl"},
	} {
		_, err := loadWithEtcd(t, c.upstream, c.etcd)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", c.etcd, err, c.want)
		}
	}
}
