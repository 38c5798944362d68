package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestKeepRunning(t *testing.T) {
	type optional struct {
		Fixed int `yaml:"fixed"`
		Live  int `yaml:"live" reload:"true"`
	}
	type file struct {
		Fixed   int       `yaml:"fixed"`
		Section optional  `yaml:"section"`
		Stays   *optional `yaml:"stays"`
		Comes   *optional `yaml:"comes"`
		Goes    *optional `yaml:"goes"`
		Live    *optional `yaml:"live" reload:"true"`
	}
	running := &file{1, optional{1, 1}, &optional{1, 1}, nil, &optional{1, 1}, nil}
	loaded := &file{2, optional{2, 2}, &optional{2, 2}, &optional{2, 2}, nil, &optional{2, 2}}
	keys := KeepRunning(running, loaded)
	if want := (&file{1, optional{1, 2}, &optional{1, 2}, nil, &optional{1, 1}, &optional{2, 2}}); !reflect.DeepEqual(loaded, want) {
		t.Errorf("got %+v, want %+v", loaded, want)
	}
	if want := []string{"fixed", "section.fixed", "stays.fixed", "goes.fixed", "comes.fixed"}; !slices.Equal(keys, want) {
		t.Errorf("got %q, want %q", keys, want)
	}
}

func TestLoadDataDirIgnoresOtherKeys(t *testing.T) {
	dir := t.TempDir()
	loadText := func(text string) (string, error) {
		path := filepath.Join(dir, "run.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return LoadDataDir(path)
	}
	if got, err := loadText("mistake: 1\nupstream:\n  conninfo: ${NOT_IN_THIS_SHELL}\ndata_dir: data\n"); got != filepath.Join(dir, "data") {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"listen: :5433", "data_dir:", "datadir: /data"} {
		if _, err := loadText(text); err == nil || !strings.Contains(err.Error(), "run.yaml, line 1") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
