// Package config reads and checks walproxy's configuration files.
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
// Checks that involve more than that go in a validate method on the struct.
// A new kind of file then needs only load[Kind](path).
package config

import (
	"fmt"
	"io"
	"os"
	"reflect"
)

// maxFileSize is far beyond any real configuration, and parses in a moment.
const maxFileSize = 1 << 20

// LoadRun reads the configuration of a proxy.
func LoadRun(path string) (*Run, error) { return load[Run](path) }

// LoadTap reads the configuration of a tap.
func LoadTap(path string) (*Tap, error) { return load[Tap](path) }

// ParseRun is LoadRun for the contents of the file called name.
func ParseRun(name string, data []byte) (*Run, error) { return parse[Run](name, data) }

func load[Kind any](path string) (*Kind, error) {
	data, err := readAtMost(path, maxFileSize+1)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return parse[Kind](path, data)
}

func parse[Kind any](name string, data []byte) (*Kind, error) {
	root, err := parseDocument(name, data)
	if err != nil {
		return nil, err
	}
	result := new(Kind)
	if err := decodeSection(place{file: name, line: 1}, root, reflect.ValueOf(result).Elem()); err != nil {
		return nil, err
	}
	return result, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, limit))
}
