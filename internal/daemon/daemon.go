// Package daemon is what the long-running subcommands share: a config file that
// can be read again, a logger, and the read-only HTTP endpoints.
package daemon

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/status"
)

// File is a kind of config file.
type File interface {
	Common() (config.Log, config.Admin)
	Warnings() []string
}

// Daemon is one process with a config file of some kind.
type Daemon[Kind File] struct {
	Path   string
	Logger *zap.Logger

	load  func(path string) (*Kind, error)
	level zap.AtomicLevel

	// reloading lets one reload run at a time. Nothing else waits for it.
	reloading  sync.Mutex
	file       atomic.Pointer[Kind]
	lastReload atomic.Pointer[status.Reload]
}

// New reads a config file.
func New[Kind File](path string, load func(path string) (*Kind, error)) (*Daemon[Kind], error) {
	file, err := load(path)
	if err != nil {
		return nil, err
	}
	d := &Daemon[Kind]{Path: path, load: load}
	log, _ := (*file).Common()
	d.Logger, d.level = NewLogger(log)
	d.file.Store(file)
	d.lastReload.Store(&status.Reload{RestartKeys: []string{}})
	d.logWarnings()
	return d, nil
}

func (d *Daemon[Kind]) logWarnings() {
	for _, warning := range (*d.File()).Warnings() {
		d.Logger.Warn("a setting does not do what it says", zap.String("warning", warning))
	}
}

// File returns the settings in force.
func (d *Daemon[Kind]) File() *Kind { return d.file.Load() }

// Listen opens the daemon's own port, and logs that with a field that says what it serves.
func (d *Daemon[Kind]) Listen(ctx context.Context, address string, serving zap.Field) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	d.Logger.Info("listening", zap.Stringer("address", listener.Addr()), serving)
	return listener, nil
}

// Reload reads the file again, gives it to apply, and logs the outcome. Keys
// that need a restart keep their running values, and are returned. If apply
// fails, it must have changed nothing.
func (d *Daemon[Kind]) Reload(apply func(*Kind) error) (restartKeys []string, err error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	restartKeys, err = d.reload(apply)
	outcome := status.Reload{At: time.Now(), RestartKeys: append([]string{}, restartKeys...)}
	if err != nil {
		outcome.Error = err.Error()
		outcome.RestartKeys = d.LastReload().RestartKeys
	}
	d.lastReload.Store(&outcome)
	switch {
	case err != nil:
		d.Logger.Error("cannot reload the configuration; nothing has changed", zap.Error(err))
	case len(restartKeys) > 0:
		d.Logger.Warn("reloaded the configuration, but some changed keys need a restart",
			zap.Strings("keys", restartKeys))
	default:
		d.Logger.Info("reloaded the configuration")
	}
	return restartKeys, err
}

func (d *Daemon[Kind]) reload(apply func(*Kind) error) (restartKeys []string, err error) {
	file, err := d.load(d.Path)
	if err != nil {
		return nil, err
	}
	restartKeys = config.KeepRunning(d.File(), file)
	if err := apply(file); err != nil {
		return nil, fmt.Errorf("%s: %w", d.Path, err)
	}
	d.file.Store(file)
	log, _ := (*file).Common()
	setLevel(d.level, log)
	d.logWarnings()
	return restartKeys, nil
}

// LastReload says how the last reload went.
func (d *Daemon[Kind]) LastReload() status.Reload { return *d.lastReload.Load() }
