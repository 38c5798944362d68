package config

import (
	"fmt"
	"reflect"
	"slices"

	"gopkg.in/yaml.v3"
)

// LoadDataDir reads only the data_dir of a proxy's file. An operator's shell
// can then find the proxy without its secrets, and despite a mistake in another key.
func LoadDataDir(path string) (string, error) {
	data, err := readAtMost(path, maxFileSize+1)
	if err != nil {
		return "", fmt.Errorf("read configuration: %w", err)
	}
	root, err := parseDocument(path, data)
	if err != nil {
		return "", err
	}
	if root.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(root.Content, 2) {
			if key := dealias(pair[0]); key.Value == "data_dir" {
				var file struct {
					DataDir string `yaml:"data_dir" required:"true" format:"path"`
				}
				err := decodeSection(place{file: path, line: key.Line}, &yaml.Node{Kind: yaml.MappingNode, Content: pair}, reflect.ValueOf(&file).Elem())
				return file.DataDir, err
			}
		}
	}
	file, err := ParseRun(path, data) // for a merged key, or the best error
	if err != nil {
		return "", err
	}
	return file.DataDir, nil
}
