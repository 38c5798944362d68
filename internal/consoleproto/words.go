// Package consoleproto is what both sides of a proxy's console agree on: where
// it is found, and how a command is cut into words.
package consoleproto

import (
	"errors"
	"strings"
)

// Database is the name that selects the console.
const Database = "walproxy"

// Quote makes text one word.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Split cuts a command into words. Single or double quotes hold a word together,
// and a doubled quote stands for itself.
func Split(text string) ([]string, error) {
	var words []string
	for {
		text = strings.TrimSpace(text)
		if strings.Trim(text, "; \t\r\n") == "" {
			return words, nil
		}
		quote := text[:1]
		if quote == ";" {
			return nil, errors.New("send one command at a time")
		}
		if quote != "'" && quote != `"` {
			end := strings.IndexAny(text+" ", "; \t\r\n")
			words = append(words, text[:end])
			text = text[end:]
			continue
		}
		var parts []string
		for strings.HasPrefix(text, quote) {
			part, rest, closed := strings.Cut(text[1:], quote)
			if !closed {
				return nil, errors.New("unterminated quoted string")
			}
			parts = append(parts, part)
			text = rest
		}
		words = append(words, strings.Join(parts, quote))
	}
}
