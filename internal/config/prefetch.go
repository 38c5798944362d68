package config

import "github.com/walproxy/walproxy/internal/configfile"

// Prefetch configures a prefetcher.
type Prefetch struct {
	PGData   string `yaml:"pgdata" required:"true" format:"path"`
	Conninfo Secret `yaml:"conninfo" required:"true"`
	// Distance bounds what is in the page cache ahead of replay: pages fetched and WAL read.
	Distance Size `yaml:"distance" default:"512MB" min:"1MB" reload:"true"`
	// Concurrency is how many reads may be in flight.
	Concurrency int   `yaml:"concurrency" default:"256" min:"1" reload:"true"`
	Admin       Admin `yaml:"admin"`
	Log         Log   `yaml:"log"`
}

// maxConcurrency stays under the usual limit of open files, since each read may be of another.
const maxConcurrency = 512

// LoadPrefetch reads the configuration of a prefetcher.
func LoadPrefetch(path string) (*Prefetch, error) { return configfile.Load[Prefetch](path) }

// Common returns the sections that every daemon has.
func (p Prefetch) Common() (Log, Admin) { return p.Log, p.Admin }

// Validate checks the concurrency and the conninfo.
func (p *Prefetch) Validate(s configfile.Section) error {
	if p.Concurrency > maxConcurrency {
		return s.At("concurrency").Errorf("must be at most %d", maxConcurrency)
	}
	return checkConninfo(s.At("conninfo"), p.Conninfo)
}
