package config

import (
	"time"

	"github.com/walproxy/walproxy/internal/quorum"
)

// Run configures a proxy.
type Run struct {
	Listen                  string   `yaml:"listen" default:"127.0.0.1:5433" format:"address"`
	DataDir                 string   `yaml:"data_dir" required:"true" format:"path"`
	Upstream                Upstream `yaml:"upstream"`
	Access                  `yaml:",inline" reload:"true"`
	Buffer                  Buffer  `yaml:"buffer"`
	Slots                   Slots   `yaml:"slots" reload:"true"`
	Clients                 Clients `yaml:"clients" reload:"true"`
	SynchronousStandbyNames string  `yaml:"synchronous_standby_names" reload:"true"`
	Archive                 Archive `yaml:"archive" reload:"true"`
	Admin                   Admin   `yaml:"admin"`
	Log                     Log     `yaml:"log"`
}

// Common returns the sections that every daemon has.
func (r Run) Common() (Log, Admin) { return r.Log, r.Admin }

func (r *Run) validate(s section) error {
	if _, err := quorum.Parse(r.SynchronousStandbyNames); err != nil {
		return s.at("synchronous_standby_names").errorf("%w", err)
	}
	return r.Access.validate(s)
}

// Buffer sizes the WAL store.
type Buffer struct {
	Memory   Size `yaml:"memory" default:"64MB" min:"1MB"`
	KeepSize Size `yaml:"keep_size" default:"1GB" reload:"true"`
	MaxSize  Size `yaml:"max_size" default:"64GB" min:"1MB" reload:"true"`
	DirectIO bool `yaml:"direct_io"`
}

func (b *Buffer) validate(s section) error {
	if b.KeepSize > b.MaxSize && s.has("keep_size") {
		return s.at("keep_size").errorf("%s is more than buffer.max_size, %s", b.KeepSize, b.MaxSize)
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

// Clients governs streams to clients. Zero turns either setting off.
type Clients struct {
	// Timeout is the proxy's wal_sender_timeout.
	Timeout time.Duration `yaml:"timeout" default:"60s"`
	// BatchDelay is the most that a busy stream to an asynchronous client is
	// held back to batch writes.
	BatchDelay time.Duration `yaml:"batch_delay" default:"5ms"`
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
