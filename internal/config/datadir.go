package config

// LoadDataDir reads only the data_dir of a proxy's file. An operator's shell
// can then find the proxy without its secrets, and despite a mistake in another key.
func LoadDataDir(path string) (string, error) {
	var only struct {
		DataDir string `yaml:"data_dir" required:"true" format:"path"`
	}
	if found, err := loadKey(path, "data_dir", &only); found || err != nil {
		return only.DataDir, err
	}
	whole, err := LoadRun(path) // for a merged key, or the best error
	if err != nil {
		return "", err
	}
	return whole.DataDir, nil
}
