package config

import (
	"testing"

	"github.com/walproxy/walproxy/internal/configfile"
)

func TestPortsMayMatchAListOfAddresses(t *testing.T) {
	const file = `
data_dir: /data
upstream: {conninfo: "hostaddr=127.0.0.1,127.0.0.2 port=1,2"}
users: [{name: a, password: b}]`
	if _, err := configfile.Parse[Run]("walproxy.yaml", []byte(file)); err != nil {
		t.Error(err)
	}
}
