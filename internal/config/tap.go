package config

// Tap configures a tap.
type Tap struct {
	Listen string `yaml:"listen" default:"127.0.0.1:5434" format:"address"`
	WALDir string `yaml:"wal_dir" required:"true" format:"path"`
	Access `yaml:",inline" reload:"true"`
	Admin  Admin `yaml:"admin"`
	Log    Log   `yaml:"log"`
}

// Common returns the sections that every daemon has.
func (t Tap) Common() (Log, Admin) { return t.Log, t.Admin }
