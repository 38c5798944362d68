package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

func write(t *testing.T, path, keys string) {
	t.Helper()
	if err := os.WriteFile(path, []byte("conninfo: host=db\n"+keys), 0o600); err != nil {
		t.Fatal(err)
	}
}

// reloaded returns a daemon whose file has had a live key, the log level and a key that needs a restart changed.
func reloaded(t *testing.T) (d *Daemon[config.Prefetch], applied config.Prefetch, restartKeys []string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "prefetch.yaml")
	write(t, path, "pgdata: /old\nconcurrency: 1")
	d, err := New(path, config.LoadPrefetch)
	if err != nil {
		t.Fatal(err)
	}
	write(t, path, "pgdata: /new\nconcurrency: 2\nlog: {level: error}")
	restartKeys, err = d.Reload(func(file *config.Prefetch) error {
		applied = *file
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return d, applied, restartKeys
}

func TestReloadAppliesOnlyLiveKeys(t *testing.T) {
	d, applied, restartKeys := reloaded(t)
	if applied.Concurrency != 2 || applied.PGData != "/old" || *d.File() != applied {
		t.Errorf("applied %+v, and %+v is in force", applied, d.File())
	}
	if level := d.Logger.Level(); level != zap.ErrorLevel {
		t.Errorf("the log level is %s", level)
	}
	last := d.LastReload()
	if !slices.Equal(restartKeys, []string{"pgdata"}) || !slices.Equal(last.RestartKeys, restartKeys) {
		t.Errorf("%q wait for a restart, and the status says %q", restartKeys, last.RestartKeys)
	}
	if last.At.IsZero() || last.Error != "" {
		t.Errorf("the status is %+v", last)
	}
}

func TestFailedReloadChangesNothing(t *testing.T) {
	for cause, keys := range map[string]string{
		"unknown key":      "pgdata: /old\nconcurrency: 3\nmistake: 1",
		"refused by apply": "pgdata: /old\nconcurrency: 3\nlog: {level: debug}",
	} {
		t.Run(cause, func(t *testing.T) {
			d, before, pending := reloaded(t)
			write(t, d.Path, keys)
			_, err := d.Reload(func(*config.Prefetch) error { return errors.New("refused by apply") })
			if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), d.Path) {
				t.Fatalf("got %v", err)
			}
			if *d.File() != before || d.Logger.Level() != zap.ErrorLevel {
				t.Errorf("%+v is in force, at log level %s", d.File(), d.Logger.Level())
			}
			if last := d.LastReload(); last.Error != err.Error() || !slices.Equal(last.RestartKeys, pending) {
				t.Errorf("the status is %+v", last)
			}

			write(t, d.Path, "pgdata: /old")
			if _, err := d.Reload(func(*config.Prefetch) error { return nil }); err != nil {
				t.Fatal(err)
			}
			if last := d.LastReload(); last.Error != "" || len(last.RestartKeys) > 0 {
				t.Errorf("once the file is mended, the status is %+v", last)
			}
		})
	}
}
