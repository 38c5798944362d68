package configfile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"gopkg.in/yaml.v3"
)

// parseJSON builds YAML nodes from valid JSON. The YAML parser refuses some of
// it: escaped slashes, surrogate pairs and leading tabs.
func parseJSON(at Place, data []byte) (*yaml.Node, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	// open are the collections that have yet to end, after a holder for the root.
	open := []*yaml.Node{{}}
	for {
		before := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			return nil, at.Errorf("invalid JSON")
		}
		at.line += bytes.Count(data[before:decoder.InputOffset()], []byte("\n"))
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
		} else {
			node := nodeFor(token, at.line)
			parent := open[len(open)-1]
			parent.Content = append(parent.Content, node)
			if node.Kind != yaml.ScalarNode {
				open = append(open, node)
			}
		}
		if len(open) == 1 {
			return open[0].Content[0], nil
		}
	}
}

// nodeFor returns the value, or the empty collection, that a token begins.
func nodeFor(token json.Token, line int) *yaml.Node {
	switch token {
	case json.Delim('{'):
		return &yaml.Node{Kind: yaml.MappingNode, Line: line}
	case json.Delim('['):
		return &yaml.Node{Kind: yaml.SequenceNode, Line: line}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Line: line, Tag: "!!null"}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}
}
