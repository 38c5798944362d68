package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoadDataDirIgnoresOtherKeys(t *testing.T) {
	dir := t.TempDir()
	loadText := func(text string) (string, error) {
		path := filepath.Join(dir, "run.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return LoadDataDir(path)
	}
	flawed := "mistake: 1\nupstream:\n  conninfo: ${NOT_IN_THIS_SHELL}\ndata_dir: data\n"
	if got, err := loadText(flawed); got != filepath.Join(dir, "data") {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"listen: :5433", "data_dir:", "datadir: /data"} {
		if _, err := loadText(text); err == nil || !strings.Contains(err.Error(), "run.yaml, line 1") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
