package config

import "reflect"

// KeepRunning gives every key of loaded that needs a restart its running value
// back, and lists those that differed.
func KeepRunning[Kind any](running, loaded *Kind) []string {
	keys := restartKeys(running, loaded)
	keepFixed(reflect.ValueOf(running), reflect.ValueOf(loaded))
	return keys
}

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
