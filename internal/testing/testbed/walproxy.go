package testbed

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"gopkg.in/yaml.v3"
)

// A Daemon is a walproxy process with a config file. Changes to Settings apply
// from its next start or Reload.
type Daemon struct {
	*Process
	ConfigPath string
	Settings   Settings
}

// Daemon starts any long-running subcommand with only the given Settings. It
// does not know how to wait for it to serve.
func (b *Bed) Daemon(name, subcommand string, opts ...Option) *Daemon {
	b.Helper()
	o := gather(nil, opts)
	d := b.newDaemon(name, subcommand, o)
	d.startUnless(o.stopped)
	return d
}

func (b *Bed) newDaemon(name, subcommand string, o options) *Daemon {
	b.Helper()
	d := &Daemon{ConfigPath: b.Path(name + ".yaml"), Settings: o.settings}
	var binary string
	switch {
	case o.binary != "":
		binary = o.binary
	case o.withoutRace:
		binary = b.walproxy(false)
	default:
		binary = b.Walproxy()
	}
	d.Process = b.newProcess(name, o, binary, subcommand, "--config", d.ConfigPath)
	d.configure = d.WriteConfig
	d.WriteConfig()
	return d
}

// WriteConfig writes Settings to ConfigPath.
func (d *Daemon) WriteConfig() {
	d.bed.Helper()
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	d.bed.Must(encoder.Encode(d.Settings.nested()))
	d.bed.WriteFile(d.ConfigPath, text.String())
}

var reloadOutcome = regexp.MustCompile("(reloaded|cannot reload) the configuration")

// Reload writes Settings, sends SIGHUP, and waits until the daemon has taken or refused them.
func (d *Daemon) Reload() {
	d.bed.Helper()
	outcomes := func() int { return len(reloadOutcome.FindAllString(d.Log(), -1)) }
	before := outcomes()
	d.WriteConfig()
	d.Signal(syscall.SIGHUP)
	d.bed.Until(d.Name+" to reload", func() bool { return outcomes() > before })
}

// SetBinary changes the walproxy that CLI and the next start run.
func (d *Daemon) SetBinary(path string) { d.argv[0] = path }

// CLI runs a walproxy subcommand with this process's config file, as TryRun does.
func (d *Daemon) CLI(args ...string) (string, error) {
	d.bed.Helper()
	return d.bed.TryRun(d.argv[0], append(args, "--config", d.ConfigPath)...)
}

func (s Settings) nested() map[string]any {
	top := map[string]any{}
	for key, value := range s {
		if value == nil {
			continue
		}
		section, path := top, strings.Split(key, ".")
		for _, name := range path[:len(path)-1] {
			inner, ok := section[name].(map[string]any)
			if !ok {
				inner = map[string]any{}
				section[name] = inner
			}
			section = inner
		}
		section[path[len(path)-1]] = value
	}
	return top
}

// Users returns a value for the "users" key: User, with any extra fields.
func Users(extra ...Settings) []Settings {
	user := Settings{"name": User, "password": Password}
	for _, fields := range extra {
		maps.Copy(user, fields)
	}
	return []Settings{user}
}

// A Tap is a walproxy tap process.
type Tap struct {
	*Daemon
	Port
}

// Tap starts a tap on a server's pg_wal.
func (b *Bed) Tap(name string, server *Postgres, opts ...Option) *Tap {
	b.Helper()
	t := &Tap{Port: b.ReservePort()}
	o := gather(Settings{"listen": t.Addr(), "wal_dir": server.WALDir(), "users": Users()}, opts)
	t.Daemon = b.newDaemon(name, "tap", o)
	t.ready = t.accepts
	t.startUnless(o.stopped)
	return t
}

// WithTap makes a proxy use a tap, whether or not that pays.
func WithTap(tap Endpoint) Option {
	return SetAll(Settings{"upstream.tap": tap.Addr(), "upstream.tap_mode": "always"})
}

// Ahead makes a proxy acknowledge early bytes.
func Ahead() Option { return Set("upstream.acknowledge", "ahead") }

// A Proxy is a walproxy run process.
type Proxy struct {
	*Daemon
	Port
	Admin   Port
	DataDir string
}

// Proxy starts a proxy, with name as its application_name and upstream slot,
// and waits for /readyz.
func (b *Bed) Proxy(name string, upstream Endpoint, opts ...Option) *Proxy {
	b.Helper()
	p := &Proxy{Port: b.ReservePort(), Admin: b.ReservePort(), DataDir: b.dataDir(name, gather(nil, opts))}
	o := gather(Settings{
		"listen":                    p.Addr(),
		"admin.listen":              p.Admin.Addr(),
		"data_dir":                  p.DataDir,
		"upstream.conninfo":         Conninfo(upstream),
		"upstream.application_name": name,
		"upstream.slot":             name,
		"users":                     Users(),
	}, opts)
	p.Daemon = b.newDaemon(name, "run", o)
	p.ready = func() error {
		_, err := p.Get("/readyz")
		return err
	}
	p.startUnless(o.stopped)
	return p
}

// WALDir returns the directory that holds the proxy's segments.
func (p *Proxy) WALDir() string { return filepath.Join(p.DataDir, "wal") }

// LoseDisk kills the proxy and removes its data_dir. Its next start is with an empty one.
func (p *Proxy) LoseDisk() {
	p.bed.Helper()
	p.Kill()
	p.bed.Must(os.RemoveAll(p.DataDir))
}
