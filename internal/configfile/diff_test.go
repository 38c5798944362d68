package configfile

import (
	"reflect"
	"slices"
	"testing"
)

func TestKeepRunning(t *testing.T) {
	type optional struct {
		Fixed int `yaml:"fixed"`
		Live  int `yaml:"live" reload:"true"`
	}
	type file struct {
		Fixed   int       `yaml:"fixed"`
		Section optional  `yaml:"section"`
		Stays   *optional `yaml:"stays"`
		Comes   *optional `yaml:"comes"`
		Goes    *optional `yaml:"goes"`
		Live    *optional `yaml:"live" reload:"true"`
	}
	running := &file{1, optional{1, 1}, &optional{1, 1}, nil, &optional{1, 1}, nil}
	loaded := &file{2, optional{2, 2}, &optional{2, 2}, &optional{2, 2}, nil, &optional{2, 2}}
	keys := KeepRunning(running, loaded)
	want := &file{1, optional{1, 2}, &optional{1, 2}, nil, &optional{1, 1}, &optional{2, 2}}
	if !reflect.DeepEqual(loaded, want) {
		t.Errorf("got %+v, want %+v", loaded, want)
	}
	wantKeys := []string{"fixed", "section.fixed", "stays.fixed", "goes.fixed", "comes.fixed"}
	if !slices.Equal(keys, wantKeys) {
		t.Errorf("got %q, want %q", keys, wantKeys)
	}
}
