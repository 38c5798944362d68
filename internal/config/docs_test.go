package config

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/configfile"
)

func TestExampleLoads(t *testing.T) {
	if _, err := LoadRun("../../config.yaml.example"); err != nil {
		t.Fatal(err)
	}
}

func TestReferenceHasEveryKey(t *testing.T) {
	access := Access{Users: []User{{}}}
	run := &Run{Access: access, Patroni: Patroni{Etcd3: &Etcd3{}}, Archive: Archive{S3: &S3{}}}
	for _, file := range []any{run, &Tap{Access: access}} {
		for _, key := range configfile.Keys(file) {
			requireRow(t, "configuration.md", key)
		}
	}
	for _, key := range configfile.Keys(&Prefetch{}) {
		page := "prefetch.md"
		if strings.HasPrefix(key.Name, "admin.") || strings.HasPrefix(key.Name, "log.") { // as for a proxy
			page = "configuration.md"
		}
		requireRow(t, page, key)
	}
}

// requireRow looks for a table row with the key, its default and whether a reload applies it.
func requireRow(t *testing.T, page string, key configfile.Key) {
	t.Helper()
	reference, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	byDefault := " "
	if key.Tag.Get("required") == "true" {
		byDefault = " required "
	} else if text := cmp.Or(key.Tag.Get("default"), key.Default); text != "" {
		byDefault = " `" + text + "` "
	}
	reload := " "
	if key.Reloadable {
		reload = " yes "
	}
	row := "| `" + strings.ReplaceAll(key.Name, "[0]", "[]") + "` |" + byDefault + "|" + reload + "|"
	if !strings.Contains(string(reference), row) {
		t.Errorf("docs/%s has no row that starts: %s", page, row)
	}
}
