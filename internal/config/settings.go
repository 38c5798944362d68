package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Setting is one key of a loaded configuration, for display.
type Setting struct {
	Key, Value, Default string
	Reloadable          bool
}

// Settings lists every key with the value in force. Secrets are redacted.
func (r *Run) Settings() []Setting {
	var settings []Setting
	for _, f := range leaves(r) {
		settings = append(settings, Setting{f.key, display(f.value), display(f.defaultValue()), f.reloadable})
	}
	return settings
}

// RestartKeys lists the changed keys that take effect only after a restart.
func RestartKeys(running, loaded *Run) []string { return restartKeys(running, loaded) }

// TapRestartKeys is RestartKeys for a tap.
func TapRestartKeys(running, loaded *Tap) []string { return restartKeys(running, loaded) }

func restartKeys[Kind any](running, loaded *Kind) []string {
	var keys []string
	before, after := fixedValues(running), fixedValues(loaded)
	// Both sides, because an optional section may come or go.
	for _, f := range slices.Concat(leaves(running), leaves(loaded)) {
		if !reflect.DeepEqual(before[f.key], after[f.key]) && !slices.Contains(keys, f.key) {
			keys = append(keys, f.key)
		}
	}
	return keys
}

func fixedValues(file any) map[string]any {
	values := map[string]any{}
	for _, f := range leaves(file) {
		if !f.reloadable {
			values[f.key] = f.value.Interface()
		}
	}
	return values
}

// leaves lists the fields of a file that hold values, under their full keys.
func leaves(file any) []field {
	return appendLeaves(nil, field{value: reflect.ValueOf(file)})
}

func appendLeaves(list []field, f field) []field {
	switch t := f.value.Type(); {
	case t.Kind() == reflect.Pointer:
		if !f.value.IsNil() {
			f.value = f.value.Elem()
			list = appendLeaves(list, f)
		}
	case isSection(t):
		for _, inner := range fieldsOf(f.value, f.reloadable) {
			inner.key = joinKey(f.key, inner.key)
			list = appendLeaves(list, inner)
		}
	case t.Kind() == reflect.Slice && isSection(t.Elem()):
		for i := range f.value.Len() {
			list = appendLeaves(list, field{indexKey(f.key, i), f.tag, f.value.Index(i), f.reloadable})
		}
	default:
		list = append(list, f)
	}
	return list
}

func display(value reflect.Value) string {
	switch {
	case value.Kind() == reflect.String && value.Len() == 0:
		return ""
	case value.Kind() == reflect.Slice:
		items := make([]string, value.Len())
		for i := range items {
			items[i] = display(value.Index(i))
		}
		return strings.Join(items, ", ")
	case value.Type() == reflect.TypeFor[time.Duration]():
		return formatDuration(time.Duration(value.Int()))
	default:
		return fmt.Sprint(value.Interface())
	}
}
