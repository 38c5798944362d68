package configfile

import "gopkg.in/yaml.v3"

// validator is implemented by sections with checks that tags cannot express.
// It runs once the section's fields are set, and may complete them.
type validator interface {
	Validate(Section) error
}

// Section is a mapping as the file gave it.
type Section struct {
	Place
	entries map[string]entry
}

type entry struct {
	line  int
	value *yaml.Node
}

// Has reports whether the file gives key a value.
func (s Section) Has(key string) bool { return !isEmpty(s.entries[key].value) }

// Mentions reports whether the file has key, even with no value.
func (s Section) Mentions(key string) bool {
	_, found := s.entries[key]
	return found
}

// At returns the place of key, which is on the section's own line if absent.
func (s Section) At(key string) Place {
	if e, ok := s.entries[key]; ok {
		return s.child(key).onLine(e.line)
	}
	return s.child(key)
}

// Item returns the place of an element of the list under key.
func (s Section) Item(key string, i int) Place {
	return s.child(key).element(i, s.entries[key].value.Content[i].Line)
}
