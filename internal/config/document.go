package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

const (
	byteOrderMark = "\ufeff"

	// These bound the document with its aliases expanded.
	maxDepth         = 32
	maxExpandedBytes = 4 * maxFileSize
	bytesPerNode     = 16
)

// parseDocument returns the file's root node.
func parseDocument(name string, data []byte) (*yaml.Node, error) {
	at := place{file: name, line: 1}
	if len(data) > maxFileSize {
		return nil, at.errorf("the file is too large; the limit is %s", Size(maxFileSize))
	}
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	parseSyntax := parseYAML
	if json.Valid(data) && utf8.Valid(data) {
		parseSyntax = parseJSON
	}
	root, err := parseSyntax(at, data)
	if err != nil {
		return nil, err
	}
	if isEmpty(root) {
		return nil, at.errorf("the file is empty; config.yaml.example shows what it needs")
	}
	budget := maxExpandedBytes
	return root, checkExpansion(at, root, 0, &budget)
}

func parseYAML(at place, data []byte) (root *yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(at, data, err)
		case isEmpty(document.Content[0]):
		case document.Content[0].Kind == yaml.ScalarNode && pastingError(at, data) != nil:
			return nil, pastingError(at, data)
		case root != nil:
			return nil, at.onLine(document.Line).errorf("a second YAML document starts here; give each process a file of its own")
		default:
			root = document.Content[0]
		}
	}
}

func checkExpansion(at place, node *yaml.Node, depth int, budget *int) error {
	at, node = at.onLine(node.Line), dealias(node)
	if depth > maxDepth {
		return at.errorf("nested too deeply")
	}
	if *budget -= bytesPerNode + len(node.Value); *budget < 0 {
		return at.errorf("too many values, counting those that aliases repeat")
	}
	for _, child := range node.Content {
		if err := checkExpansion(at, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

var (
	yamlProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	yamlAnchor  = regexp.MustCompile(`anchor '(.*)'`)
)

// syntaxError restates a parser error with a line, and with advice.
func syntaxError(at place, data []byte, err error) error {
	parts := yamlProblem.FindStringSubmatch(err.Error())
	problem := parts[2]
	if line, err := strconv.Atoi(parts[1]); err == nil {
		at.line = line
	}
	// The only message that quotes the file: the "anchor" may be a password.
	if anchor := yamlAnchor.FindStringSubmatch(problem); anchor != nil {
		return at.onLine(lineOf(data, bytes.Index(data, []byte("*"+anchor[1])))).
			errorf("alias to an unknown anchor; quote a value that starts with *")
	}
	if err := pastingError(at, data); err != nil {
		return err
	}
	switch {
	case strings.Contains(problem, "max depth"):
		return at.errorf("nested too deeply")
	case strings.Contains(problem, "UTF-8") || strings.Contains(problem, "control characters"):
		return at.onLine(lineOf(data, bytes.IndexFunc(data, isNotText))).errorf("not UTF-8 text")
	default:
		return at.errorf("invalid YAML at or after this line: %s; check the indentation, and quote values with special characters", problem)
	}
}

// pastingMistakes are hard to see, and the parser describes only their effects.
var pastingMistakes = []struct {
	pattern *regexp.Regexp
	problem string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown fence is not YAML; remove this line"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), "comments start with #, not //"},
	{regexp.MustCompile(`(?m)^[ -]*(\w+:)?\x{a0}`), "a no-break space stands where YAML needs a plain one"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[\w-]`), "indented with a tab; YAML needs spaces"},
}

// pastingError looks for the reason why data did not parse, and may find none.
func pastingError(at place, data []byte) error {
	for _, mistake := range pastingMistakes {
		if match := mistake.pattern.FindIndex(data); match != nil {
			return at.onLine(lineOf(data, match[0])).errorf("%s", mistake.problem)
		}
	}
	return nil
}

func isNotText(r rune) bool {
	return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r)
}

func lineOf(data []byte, offset int) int {
	return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n"))
}
