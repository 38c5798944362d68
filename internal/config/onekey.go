package config

import (
	"fmt"
	"reflect"
	"slices"

	"gopkg.in/yaml.v3"
)

// LoadS3 reads only archive.s3, from a proxy's file or from one that has nothing else.
// A server in recovery then needs none of the proxy's other secrets.
func LoadS3(path string) (*S3, error) {
	var file struct {
		Archive Archive `yaml:"archive"`
	}
	found, err := loadKey(path, "archive", &file)
	if err == nil && !found {
		if whole, err := LoadRun(path); err == nil { // the key may be merged in
			file.Archive = whole.Archive
		}
	}
	if err == nil && file.Archive.S3 == nil {
		err = fmt.Errorf("%s has no archive.s3; what archive.command stored is restored with that tool", path)
	}
	return file.Archive.S3, err
}

// loadKey decodes one top-level key into a struct that has only that field.
func loadKey(path, name string, into any) (found bool, err error) {
	data, err := readAtMost(path, maxFileSize+1)
	if err != nil {
		return false, fmt.Errorf("read configuration: %w", err)
	}
	root, err := parseDocument(path, data)
	if err != nil || root.Kind != yaml.MappingNode {
		return false, err
	}
	for pair := range slices.Chunk(root.Content, 2) {
		if key := dealias(pair[0]); key.Value == name {
			return true, decodeSection(place{file: path, line: key.Line}, &yaml.Node{Kind: yaml.MappingNode, Content: pair}, reflect.ValueOf(into).Elem())
		}
	}
	return false, nil
}
