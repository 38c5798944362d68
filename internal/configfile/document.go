package configfile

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
	// ByteOrderMark is what some Windows editors put before UTF-8 text.
	ByteOrderMark = "\ufeff"

	// These bound the document with its aliases expanded.
	maxDepth         = 32
	maxExpandedBytes = 4 * maxFileSize
	bytesPerNode     = 16
)

// parseDocument returns the file's root node.
func parseDocument(name string, data []byte) (*yaml.Node, error) {
	at := Place{file: name, line: 1}
	if len(data) > maxFileSize {
		return nil, at.Errorf("the file is too large; the limit is %s", Size(maxFileSize))
	}
	data = bytes.TrimPrefix(data, []byte(ByteOrderMark))
	parseSyntax := parseYAML
	if json.Valid(data) && utf8.Valid(data) {
		parseSyntax = parseJSON
	}
	root, err := parseSyntax(at, data)
	if err != nil {
		return nil, err
	}
	if isEmpty(root) {
		return nil, at.Errorf("the file is empty; config.yaml.example shows what it needs")
	}
	budget := maxExpandedBytes
	return root, checkExpansion(at, root, 0, &budget)
}

func parseYAML(at Place, data []byte) (root *yaml.Node, err error) {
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
			return nil, at.onLine(document.Line).
				Errorf("a second YAML document starts here; give each process a file of its own")
		default:
			root = document.Content[0]
		}
	}
}

// checkExpansion walks the document as the decoder will, so that aliases cannot make that endless.
func checkExpansion(at Place, node *yaml.Node, depth int, budget *int) error {
	at = at.onLine(node.Line)
	node = dealias(node)
	if depth > maxDepth {
		return at.Errorf("nested too deeply")
	}
	*budget -= bytesPerNode + len(node.Value)
	if *budget < 0 {
		return at.Errorf("too many values, counting those that aliases repeat")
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
func syntaxError(at Place, data []byte, err error) error {
	parts := yamlProblem.FindStringSubmatch(err.Error())
	problem := parts[2]
	if line, err := strconv.Atoi(parts[1]); err == nil {
		at.line = line
	}
	// The only message that quotes the file: the "anchor" may be a password.
	if anchor := yamlAnchor.FindStringSubmatch(problem); anchor != nil {
		return at.onLine(lineOf(data, bytes.Index(data, []byte("*"+anchor[1])))).
			Errorf("alias to an unknown anchor; quote a value that starts with *")
	}
	if err := pastingError(at, data); err != nil {
		return err
	}
	switch {
	case strings.Contains(problem, "max depth"):
		return at.Errorf("nested too deeply")
	case strings.Contains(problem, "UTF-8") || strings.Contains(problem, "control characters"):
		return at.onLine(lineOf(data, bytes.IndexFunc(data, isNotText))).Errorf("not UTF-8 text")
	default:
		return at.Errorf("invalid YAML at or after this line: %s; "+
			"check the indentation, and quote values with special characters", problem)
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
func pastingError(at Place, data []byte) error {
	for _, mistake := range pastingMistakes {
		if match := mistake.pattern.FindIndex(data); match != nil {
			return at.onLine(lineOf(data, match[0])).Errorf("%s", mistake.problem)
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
