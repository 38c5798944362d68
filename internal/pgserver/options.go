package pgserver

import (
	"maps"
	"slices"
	"strings"
)

// switchesWithArgument are those of the postgres command line that take one.
const switchesWithArgument = "BCcDdfhkNprStvW-"

// assignment is a setting that a client gave at startup.
type assignment struct {
	name, value string
	// bare is the switch as it was spelt, if it had no "=".
	bare string
}

// assignments returns what the client gave one setting, in the order in which
// PostgreSQL would apply it: options first, and then the plain parameter.
func (c *Conn) assignments(name string) []assignment {
	all := parseOptions(c.Params["options"])
	for _, key := range slices.Sorted(maps.Keys(c.Params)) {
		all = append(all, assignment{name: key, value: c.Params[key]})
	}
	return slices.DeleteFunc(all, func(a assignment) bool { return !strings.EqualFold(a.name, name) })
}

// parseOptions finds "-c name=value", "-cname=value" and "--name=value". It passes over all else.
func parseOptions(options string) (found []assignment) {
	words := splitOptions(options)
	for len(words) > 0 && words[0] != "--" {
		switches, isSwitch := strings.CutPrefix(words[0], "-")
		words = words[1:]
		// Switches without an argument may come before it in the same word.
		at := strings.IndexAny(switches, switchesWithArgument)
		if !isSwitch || at < 0 {
			continue
		}
		argument := switches[at+1:]
		if argument == "" && len(words) > 0 {
			argument = words[0]
			words = words[1:]
		}
		switch switches[at] {
		case 'c':
			found = append(found, parseAssignment("-c ", argument))
		case '-':
			found = append(found, parseAssignment("--", argument))
		}
	}
	return found
}

func parseAssignment(prefix, argument string) assignment {
	name, value, hasValue := strings.Cut(argument, "=")
	a := assignment{name: strings.ReplaceAll(name, "-", "_"), value: value}
	if !hasValue {
		a.bare = prefix + argument
	}
	return a
}

// whitespace is C's.
const whitespace = " \t\n\v\f\r"

// splitOptions cuts at whitespace. A backslash takes the next byte as it is.
func splitOptions(options string) (words []string) {
	var word []byte
	escaped := false
	for _, b := range []byte(options) {
		switch {
		case escaped:
			word = append(word, b)
			escaped = false
		case b == '\\':
			escaped = true
		case strings.IndexByte(whitespace, b) < 0:
			word = append(word, b)
		case len(word) > 0:
			words = append(words, string(word))
			word = nil
		}
	}
	if len(word) > 0 {
		words = append(words, string(word))
	}
	return words
}
