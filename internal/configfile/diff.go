package configfile

import (
	"reflect"
	"slices"
)

// KeepRunning gives every key of loaded that needs a restart its running value
// back, and lists those that differed.
func KeepRunning[Kind any](running, loaded *Kind) []string {
	keys := restartKeys(running, loaded)
	keepFixed(reflect.ValueOf(running), reflect.ValueOf(loaded))
	return keys
}

// restartKeys lists the changed keys that take effect only after a restart.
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

// keepFixed copies every value that is not reloadable from running to loaded.
func keepFixed(running, loaded reflect.Value) {
	switch {
	case running.Kind() == reflect.Pointer && !running.IsNil() && !loaded.IsNil():
		keepFixed(running.Elem(), loaded.Elem())
	case isSection(running.Type()):
		after := fieldsOf(loaded, false)
		for i, before := range fieldsOf(running, false) {
			if !before.reloadable {
				keepFixed(before.value, after[i].value)
			}
		}
	default:
		loaded.Set(running)
	}
}
