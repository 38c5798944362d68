package configfile

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Key is one key of a loaded file, for display.
type Key struct {
	// Name is the whole key, such as users[0].name.
	Name, Value, Default string
	Reloadable           bool
	Tag                  reflect.StructTag
}

// Keys lists every key of a loaded file with its value. Secrets are redacted.
func Keys(file any) []Key {
	var keys []Key
	for _, f := range leaves(file) {
		keys = append(keys, Key{f.key, display(f.value), display(f.defaultValue()), f.reloadable, f.tag})
	}
	return keys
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
		return FormatDuration(time.Duration(value.Int()))
	default:
		return fmt.Sprint(value.Interface())
	}
}
