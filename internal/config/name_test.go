package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/disk"
)

func TestWhichNameAProxyTakes(t *testing.T) {
	t.Setenv("PGAPPNAME", "")
	earlier, current := []string{"catalog"}, []string{"catalog", NameMarker}
	for _, c := range []struct {
		conninfo, key string
		files         []string
		want, warning string
	}{
		{"", "", nil, "walproxy", ""},
		{"application_name=a", "", nil, "a", ""},
		{"application_name=a", "", current, "a", ""},
		{"fallback_application_name=f", "", nil, "f", ""},
		{"application_name=a fallback_application_name=f", "", nil, "a", ""},
		{"application_name=a", "a", earlier, "a", ""},
		{"fallback_application_name=f", "k", nil, "k", ""},
		{"application_name=a", "k", nil, "k", "comes first"},
		{"application_name=a", "walproxy", nil, "walproxy", "comes first"},
		{"application_name=caf\u00e9", "", nil, "walproxy", "ASCII"},
		{"application_name=a", "", earlier, "walproxy", "earlier release"},
		{"application_name=a", "", []string{"former-logs"}, "walproxy", "earlier release"},
		{"application_name= password=secret", "", nil, "walproxy", "swallowed"},
		{"", "", earlier, "walproxy", ""},
	} {
		dir := t.TempDir()
		for _, name := range c.files {
			if err := disk.WriteFile(disk.Dir(dir), name, nil); err != nil {
				t.Fatal(err)
			}
		}
		text := fmt.Sprintf("data_dir: %s\nusers: [{name: a, password: b}]\n"+
			"upstream:\n  conninfo: host=db %s\n  application_name: %s", dir, c.conninfo, c.key)
		file, err := configfile.Parse[Run]("walproxy.yaml", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		warnings := strings.Join(file.Warnings(), "\n")
		if file.Upstream.ApplicationName != c.want ||
			!strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%+v: named %q, with the warnings %q", c, file.Upstream.ApplicationName, warnings)
		}
		if isHeldOver := c.warning == "earlier release"; file.Upstream.KeepsEarlierName() != isHeldOver {
			t.Errorf("%+v: KeepsEarlierName is %t", c, !isHeldOver)
		}
	}
}
