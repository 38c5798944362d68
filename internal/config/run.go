package config

import (
	"time"

	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/quorum"
)

// Run configures a proxy.
type Run struct {
	Listen                  string   `yaml:"listen" default:"127.0.0.1:5433" format:"address"`
	DataDir                 string   `yaml:"data_dir" required:"true" format:"path"`
	Upstream                Upstream `yaml:"upstream"`
	Group                   Group    `yaml:"group" reload:"true"`
	Patroni                 Patroni  `yaml:"patroni"`
	Access                  `yaml:",inline" reload:"true"`
	Buffer                  Buffer  `yaml:"buffer"`
	Slots                   Slots   `yaml:"slots" reload:"true"`
	Clients                 Clients `yaml:"clients" reload:"true"`
	SynchronousStandbyNames string  `yaml:"synchronous_standby_names" reload:"true"`
	Archive                 Archive `yaml:"archive" reload:"true"`
	Admin                   Admin   `yaml:"admin"`
	Log                     Log     `yaml:"log"`
}

// LoadRun reads the configuration of a proxy.
func LoadRun(path string) (*Run, error) { return configfile.Load[Run](path) }

// Setting is one key of a loaded configuration, for display.
type Setting struct {
	Key, Value, Default string
	Reloadable          bool
}

// Settings lists every key with the value in force. Secrets are redacted.
func (r *Run) Settings() []Setting {
	var settings []Setting
	for _, key := range configfile.Keys(r) {
		settings = append(settings, Setting{key.Name, key.Value, key.Default, key.Reloadable})
	}
	return settings
}

// Common returns the sections that every daemon has.
func (r Run) Common() (Log, Admin) { return r.Log, r.Admin }

// Validate checks the quorum, the keys that a member of Patroni's needs, and the access keys that a Run has inline.
func (r *Run) Validate(s configfile.Section) error {
	if _, err := quorum.Parse(r.SynchronousStandbyNames); err != nil {
		return s.At("synchronous_standby_names").Errorf("%w", err)
	}
	r.Upstream.chooseName(r.DataDir)
	if err := r.checkMember(s); err != nil {
		return err
	}
	return r.Access.Validate(s)
}

// Buffer sizes the WAL store.
type Buffer struct {
	Memory   Size `yaml:"memory" default:"64MB" min:"1MB"`
	KeepSize Size `yaml:"keep_size" default:"1GB" reload:"true"`
	MaxSize  Size `yaml:"max_size" default:"64GB" min:"1MB" reload:"true"`
	DirectIO bool `yaml:"direct_io"`
}

// Validate lowers a default KeepSize to MaxSize, and refuses a given one above it.
func (b *Buffer) Validate(s configfile.Section) error {
	if b.KeepSize > b.MaxSize && s.Has("keep_size") {
		return s.At("keep_size").Errorf("%s is more than buffer.max_size, %s", b.KeepSize, b.MaxSize)
	}
	b.KeepSize = min(b.KeepSize, b.MaxSize)
	return nil
}

// Slots governs the replication slots that clients keep on the proxy.
type Slots struct {
	AutoCreate bool `yaml:"auto_create"`
	// XminTimeout is how long an idle slot may hold back vacuum; 0 is forever.
	XminTimeout time.Duration `yaml:"xmin_timeout"`
	Max         int           `yaml:"max" default:"2000" min:"1"`
}

// Clients governs streams to clients. Zero turns a setting off.
type Clients struct {
	// Timeout is the proxy's wal_sender_timeout.
	Timeout time.Duration `yaml:"timeout" default:"60s"`
	// BatchDelay is the most that a busy stream to an asynchronous client is
	// held back to batch writes.
	BatchDelay time.Duration `yaml:"batch_delay" default:"5ms"`
	// ShutdownTimeout is the longest that a primary's clean shutdown waits for the clients to have all its WAL.
	ShutdownTimeout time.Duration `yaml:"shutdown_timeout" default:"30s"`
}

// Admin configures the HTTP endpoints, which are off while Listen is empty.
type Admin struct {
	Listen string `yaml:"listen" format:"address"`
}

// Log configures logging.
type Log struct {
	Level  string `yaml:"level" default:"info" enum:"debug,info,warn,error,warning=warn" reload:"true"`
	Format string `yaml:"format" default:"json" enum:"json,console,text=console"`
}
