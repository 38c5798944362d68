// Package configfile decodes a YAML or JSON file into a tagged struct. Its
// errors name the line and the key, suggest a remedy, and never quote a secret.
// It knows none of walproxy's keys: those are in package config.
//
// A kind of file is a struct, and a section is a struct inside it (a pointer
// if it may be absent). Field tags say the rest:
//
//	yaml:"key"        the key; ",inline" lifts an embedded struct's keys
//	default:"64MB"    the value when the key is absent or empty
//	required:"true"   the key must have a value
//	min:"1MB"         the least number, size or duration
//	enum:"a,b,c=b"    the allowed words in any case; c is another spelling of b
//	format:"path"     a file name, relative to the configuration file
//	format:"address"  host:port
//	reload:"true"     takes effect without a restart, as does all below it
//
// Checks that involve more than that go in a Validate method on the struct.
package configfile

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"

	"gopkg.in/yaml.v3"
)

// maxFileSize is far beyond any real configuration, and parses in a moment.
const maxFileSize = 1 << 20

// Load reads a file of some kind.
func Load[Kind any](path string) (*Kind, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse[Kind](path, data)
}

// Parse is Load for the contents of the file called name.
func Parse[Kind any](name string, data []byte) (*Kind, error) {
	root, err := parseDocument(name, data)
	if err != nil {
		return nil, err
	}
	result := new(Kind)
	if err := decodeSection(Place{file: name, line: 1}, root, reflect.ValueOf(result).Elem()); err != nil {
		return nil, err
	}
	return result, nil
}

// LoadKey decodes one top-level key into a struct that has only that field.
// Mistakes under other keys go unnoticed. It does not find a key that is merged in.
func LoadKey(path, name string, into any) (found bool, err error) {
	data, err := readFile(path)
	if err != nil {
		return false, err
	}
	root, err := parseDocument(path, data)
	if err != nil || root.Kind != yaml.MappingNode {
		return false, err
	}
	for pair := range slices.Chunk(root.Content, 2) {
		if key := dealias(pair[0]); key.Value == name {
			alone := &yaml.Node{Kind: yaml.MappingNode, Content: pair}
			return true, decodeSection(Place{file: path, line: key.Line}, alone, reflect.ValueOf(into).Elem())
		}
	}
	return false, nil
}

// Defaults returns what a file that leaves out a whole section gets for it.
func Defaults[Kind any]() Kind {
	var result Kind
	applyDefaults(reflect.ValueOf(&result).Elem())
	return result
}

// readFile reads one byte too many, so that parseDocument notices a file that is too large.
func readFile(path string) ([]byte, error) {
	data, err := ReadAtMost(path, maxFileSize+1)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return data, nil
}

// ReadAtMost reads the start of a file, which may be a device that never ends.
func ReadAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}
