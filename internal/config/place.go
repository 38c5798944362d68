package config

import (
	"fmt"

	"gopkg.in/yaml.v3"
)

// place is where in a file something is, or should have been.
type place struct {
	file string
	line int
	key  string // such as users[0].name; empty for the file as a whole
}

func (p place) errorf(format string, args ...any) error {
	problem := fmt.Errorf(format, args...)
	if p.key == "" {
		return fmt.Errorf("%s, line %d: %w", p.file, p.line, problem)
	}
	return fmt.Errorf("%s, line %d: %s: %w", p.file, p.line, p.key, problem)
}

func (p place) onLine(line int) place {
	p.line = line
	return p
}

func (p place) child(key string) place {
	p.key = joinKey(p.key, key)
	return p
}

func (p place) element(i, line int) place {
	return place{p.file, line, indexKey(p.key, i)}
}

func joinKey(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func indexKey(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

// validator is implemented by sections with checks that tags cannot express.
// It runs once the section's fields are set, and may complete them.
type validator interface {
	validate(section) error
}

// section is a mapping as the file gave it.
type section struct {
	place
	entries map[string]entry
}

type entry struct {
	line  int
	value *yaml.Node
}

// has reports whether the file gives key a value.
func (s section) has(key string) bool { return !isEmpty(s.entries[key].value) }

// at returns the place of key, which is on the section's own line if absent.
func (s section) at(key string) place {
	if e, ok := s.entries[key]; ok {
		return s.child(key).onLine(e.line)
	}
	return s.child(key)
}

// item returns the place of an element of the list under key.
func (s section) item(key string, i int) place {
	return s.child(key).element(i, s.entries[key].value.Content[i].Line)
}
