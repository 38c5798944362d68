package configfile

import (
	"fmt"
)

// Place is where in a file something is, or should have been.
type Place struct {
	file string
	line int
	key  string // such as users[0].name; empty for the file as a whole
}

// Errorf returns an error that begins with the place.
func (p Place) Errorf(format string, args ...any) error {
	problem := fmt.Errorf(format, args...)
	if p.key == "" {
		return fmt.Errorf("%s, line %d: %w", p.file, p.line, problem)
	}
	return fmt.Errorf("%s, line %d: %s: %w", p.file, p.line, p.key, problem)
}

func (p Place) onLine(line int) Place {
	p.line = line
	return p
}

func (p Place) child(key string) Place {
	p.key = joinKey(p.key, key)
	return p
}

func (p Place) element(i, line int) Place {
	return Place{p.file, line, indexKey(p.key, i)}
}

func joinKey(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func indexKey(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }
