package config

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/configfile"
)

// LoadDataDir reads only the data_dir of a proxy's file. An operator's shell
// can then find the proxy without its secrets, and despite a mistake in another key.
func LoadDataDir(path string) (string, error) {
	var only struct {
		DataDir string `yaml:"data_dir" required:"true" format:"path"`
	}
	if found, err := configfile.LoadKey(path, "data_dir", &only); found || err != nil {
		return only.DataDir, err
	}
	whole, err := LoadRun(path) // for a merged key, or the best error
	if err != nil {
		return "", err
	}
	return whole.DataDir, nil
}

// LoadArchive reads a file that has only an archive section.
func LoadArchive(path string) (Archive, error) {
	var only struct {
		Archive Archive `yaml:"archive"`
	}
	_, err := configfile.LoadKey(path, "archive", &only)
	return only.Archive, err
}

// LoadS3 reads only archive.s3, from a proxy's file or from one that has nothing else.
// A server in recovery then needs none of the proxy's other secrets.
func LoadS3(path string) (*S3, error) {
	var only struct {
		Archive Archive `yaml:"archive"`
	}
	found, err := configfile.LoadKey(path, "archive", &only)
	if err != nil {
		return nil, err
	}
	if !found {
		if whole, err := LoadRun(path); err == nil { // the key may be merged in
			only.Archive = whole.Archive
		}
	}
	if only.Archive.S3 == nil {
		return nil, fmt.Errorf("%s has no archive.s3; what archive.command stored is restored with that tool", path)
	}
	return only.Archive.S3, nil
}

// LoadGroup reads only group.conninfo, from a proxy's file or from one that has
// nothing else. A handover then needs none of the proxy's other secrets.
func LoadGroup(path string) (Group, error) {
	var only struct {
		Group Group `yaml:"group"`
	}
	found, err := configfile.LoadKey(path, "group", &only)
	if err != nil {
		return Group{}, err
	}
	if !found {
		if whole, err := LoadRun(path); err == nil { // the key may be merged in
			only.Group = whole.Group
		}
	}
	if only.Group.Conninfo == "" {
		return Group{}, fmt.Errorf("%s has no group.conninfo: add it, or name each proxy with --proxy", path)
	}
	return only.Group, nil
}

// LoadAtLeastPatroni reads a proxy's file, or failing that its patroni section alone.
// A mistake or a missing secret elsewhere must not bar the way out of an emergency.
func LoadAtLeastPatroni(path string) (*Run, error) {
	whole, wholeErr := LoadRun(path)
	if wholeErr == nil {
		return whole, nil
	}
	var only struct {
		Patroni Patroni `yaml:"patroni"`
	}
	found, err := configfile.LoadKey(path, "patroni", &only)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, wholeErr
	}
	return &Run{Patroni: only.Patroni}, nil
}
