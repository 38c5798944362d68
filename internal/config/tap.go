package config

import "github.com/walproxy/walproxy/internal/configfile"

// Tap configures a tap.
type Tap struct {
	Listen string `yaml:"listen" default:"127.0.0.1:5434" format:"address"`
	WALDir string `yaml:"wal_dir" required:"true" format:"path"`
	Access `yaml:",inline" reload:"true"`
	Admin  Admin `yaml:"admin"`
	Log    Log   `yaml:"log"`
}

// LoadTap reads the configuration of a tap.
func LoadTap(path string) (*Tap, error) { return configfile.Load[Tap](path) }

// Common returns the sections that every daemon has.
func (t Tap) Common() (Log, Admin) { return t.Log, t.Admin }
