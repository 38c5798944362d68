package config

import (
	"os"
	"strings"
	"testing"
)

func TestExampleLoads(t *testing.T) {
	if _, err := LoadRun("../../config.yaml.example"); err != nil {
		t.Fatal(err)
	}
}

func TestReferenceHasEveryKey(t *testing.T) {
	reference, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	access := Access{Users: []User{{}}}
	for _, file := range []any{&Run{Access: access, Archive: Archive{S3: &S3{}}}, &Tap{Access: access}} {
		for _, f := range leaves(file) {
			byDefault, reload := " ", " "
			if f.tag.Get("required") == "true" {
				byDefault = " required "
			} else if text := f.tag.Get("default"); text != "" {
				byDefault = " `" + text + "` "
			} else if text := display(f.defaultValue()); text != "" {
				byDefault = " `" + text + "` "
			}
			if f.reloadable {
				reload = " yes "
			}
			row := "| `" + strings.ReplaceAll(f.key, "[0]", "[]") + "` |" + byDefault + "|" + reload + "|"
			if !strings.Contains(string(reference), row) {
				t.Errorf("docs/configuration.md has no row that starts: %s", row)
			}
		}
	}
}
