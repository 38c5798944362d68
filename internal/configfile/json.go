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
	open := []*yaml.Node{{}}
	for counted := int64(0); ; counted = decoder.InputOffset() {
		token, err := decoder.Token()
		if err != nil {
			return nil, at.Errorf("invalid JSON")
		}
		at.line += bytes.Count(data[counted:decoder.InputOffset()], []byte("\n"))
		parent, node := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Line: at.line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open, node = open[:len(open)-1], nil
		case json.Delim('{'):
			open, node.Kind = append(open, node), yaml.MappingNode
		case json.Delim('['):
			open, node.Kind = append(open, node), yaml.SequenceNode
		case nil:
			node.Tag = "!!null"
		default:
			node.Value = fmt.Sprint(token)
		}
		if node != nil {
			parent.Content = append(parent.Content, node)
		}
		if len(open) == 1 {
			return open[0].Content[0], nil
		}
	}
}
