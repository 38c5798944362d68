package configfile

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// decodeSection fills the struct target from a mapping, which may be absent.
func decodeSection(at Place, node *yaml.Node, target reflect.Value) error {
	s := Section{Place: at, entries: map[string]entry{}}
	if err := s.collect(node, target); err != nil {
		return err
	}
	applyDefaults(target)
	fields := fieldsOf(target, false)
	for _, f := range fields {
		if s.Has(f.key) || isSection(f.value.Type()) {
			if err := decodeValue(s.At(f.key), s.entries[f.key].value, f.value, f.tag); err != nil {
				return err
			}
		}
	}
	for _, f := range fields {
		if f.tag.Get("required") == "true" && f.value.IsZero() {
			return s.At(f.key).Errorf("is required")
		}
	}
	if v, ok := target.Addr().Interface().(validator); ok {
		return v.Validate(s)
	}
	return nil
}

// collect adds a mapping's entries to s. Earlier entries win, as YAML's merge
// key requires.
func (s Section) collect(node *yaml.Node, target reflect.Value) error {
	node = dealias(node)
	if isEmpty(node) {
		return nil
	}
	known := keysOf(target)
	if node.Kind != yaml.MappingNode {
		return s.Errorf("expected \"key: value\" entries with the keys %s", strings.Join(known, ", "))
	}
	var merged []*yaml.Node
	firstLine := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := dealias(pair[0]), dealias(pair[1])
		if line, repeated := firstLine[key.Value]; repeated {
			return s.child(key.Value).onLine(key.Line).Errorf("duplicate key; it is already set on line %d", line)
		}
		firstLine[key.Value] = key.Line
		switch _, overridden := s.entries[key.Value]; {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.Tag == "!!merge":
			merged = []*yaml.Node{value}
		case !slices.Contains(known, key.Value):
			bare := isEmpty(value) && node.Style&yaml.FlowStyle != 0
			return unknownKey(s.onLine(key.Line), key.Value, bare, target)
		case !overridden:
			s.entries[key.Value] = entry{key.Line, value}
		}
	}
	for _, other := range merged {
		if err := s.collect(other, target); err != nil {
			return err
		}
	}
	return nil
}

// decodeValue fills a section, an optional section, a list or a single value.
func decodeValue(at Place, node *yaml.Node, target reflect.Value, tag reflect.StructTag) error {
	switch {
	case isSection(target.Type()):
		return decodeSection(at, node, target)
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return decodeValue(at, node, target.Elem(), tag)
	case target.Kind() == reflect.Slice && node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			if err := decodeValue(at.element(i, item.Line), dealias(item), grow(target), tag); err != nil {
				return err
			}
		}
		return nil
	case target.Kind() == reflect.Slice && isSection(target.Type().Elem()):
		return at.Errorf("expected a list, each entry starting with \"- \"")
	case node.Kind != yaml.ScalarNode:
		return at.Errorf("expected a single value; quote text that starts with [ or { or contains \": \"")
	default:
		return decodeText(at, node, target, tag)
	}
}

// quotable matches values too plain to hide a secret that ran on from the next
// line or came from the environment.
var quotable = regexp.MustCompile(`^([\w./,+-]{0,24}|[\d.,-]{1,16} ?[A-Za-z]{1,7})$`)

// decodeText expands a scalar and parses it. Its errors quote the scalar only if that is quotable.
func decodeText(at Place, node *yaml.Node, target reflect.Value, tag reflect.StructTag) error {
	// YAML would silently drop the first word of such a value.
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		return at.Errorf("YAML tags are not supported; quote a value that starts with !")
	}
	text, err := expand(node.Value)
	if err != nil {
		return at.Errorf("%w", err)
	}
	if strings.ContainsRune(text, 0) {
		return at.Errorf("contains a NUL character")
	}
	if tag.Get("format") == "path" && strings.TrimSpace(text) != "" {
		if strings.Contains(text, "-----BEGIN") {
			return at.Errorf("expected the name of a file, not its contents")
		}
		text, err = resolvePath(at.file, strings.TrimSpace(text))
		if err != nil {
			return at.Errorf("%w", err)
		}
	}
	err = setText(target, tag, text)
	if err == nil {
		return nil
	}
	subject := "the value"
	if quotable.MatchString(node.Value) {
		subject = strconv.Quote(node.Value)
	}
	return at.Errorf("%s %w", subject, err)
}

// setText sets a single value, or a list from items with commas between them.
func setText(target reflect.Value, tag reflect.StructTag, text string) error {
	if target.Kind() != reflect.Slice {
		return setScalar(target, tag, text)
	}
	for item := range strings.SplitSeq(text, ",") {
		if err := setScalar(grow(target), tag, item); err != nil {
			return err
		}
	}
	return nil
}

// grow appends a zero element to list and returns it.
func grow(list reflect.Value) reflect.Value {
	list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
	return list.Index(list.Len() - 1)
}

func dealias(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isEmpty(node *yaml.Node) bool { return node == nil || node.Tag == "!!null" }
