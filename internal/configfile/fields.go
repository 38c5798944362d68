package configfile

import (
	"net/netip"
	"reflect"
	"strings"
)

// field is one key of a section.
type field struct {
	key        string
	tag        reflect.StructTag
	value      reflect.Value
	reloadable bool
}

// fieldsOf lists the keys of a section in order, inline ones included.
func fieldsOf(section reflect.Value, reloadable bool) []field {
	var fields []field
	for i := range section.NumField() {
		tag := section.Type().Field(i).Tag
		key, option, _ := strings.Cut(tag.Get("yaml"), ",")
		reloadable := reloadable || tag.Get("reload") == "true"
		if option == "inline" {
			fields = append(fields, fieldsOf(section.Field(i), reloadable)...)
		} else if key != "" && key != "-" {
			fields = append(fields, field{key, tag, section.Field(i), reloadable})
		}
	}
	return fields
}

func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[netip.Prefix]()
}

func (f field) defaultValue() reflect.Value {
	if text := f.tag.Get("default"); text != "" {
		return tagValue(f.value.Type(), text)
	}
	return reflect.Zero(f.value.Type())
}

func applyDefaults(section reflect.Value) {
	for _, f := range fieldsOf(section, false) {
		f.value.Set(f.defaultValue())
	}
}
