package protocol

import "strings"

const maxNameLength = 63

type kind int

const (
	end kind = iota
	word
	quotedName
	quotedText
	number
	position
	punctuation
)

type token struct {
	kind kind
	text string
}

// keywords cannot serve as unquoted names. Only their upper-case forms count.
var keywords = map[string]bool{
	"SLOT": true, "PHYSICAL": true, "LOGICAL": true, "TIMELINE": true,
	"TEMPORARY": true, "RESERVE_WAL": true, "WAIT": true,
}

type lexer struct{ rest string }

func (l *lexer) next() token {
	l.rest = strings.TrimLeft(l.rest, " \t\n\r\f\v")
	if l.rest == "" {
		return token{}
	}
	if high := span(l.rest, isHex); high > 0 && strings.HasPrefix(l.rest[high:], "/") {
		if low := span(l.rest[high+1:], isHex); low > 0 {
			return l.cut(position, high+1+low)
		}
	}
	switch first := l.rest[0]; {
	case isDigit(first):
		return l.cut(number, span(l.rest, isDigit))
	case isLetter(first):
		return l.cut(word, span(l.rest, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }))
	case first == '"':
		return l.quoted(quotedName)
	case first == '\'':
		return l.quoted(quotedText)
	}
	return l.cut(punctuation, 1)
}

func (l *lexer) cut(k kind, n int) token {
	text := l.rest[:n]
	l.rest = l.rest[n:]
	return token{k, text}
}

// quoted reads to the closing quote. Without one, the opening quote is
// punctuation that no command accepts.
func (l *lexer) quoted(k kind) token {
	quote := l.rest[:1]
	for i := 1; i < len(l.rest); i++ {
		if l.rest[i] != quote[0] {
			continue
		}
		if !strings.HasPrefix(l.rest[i+1:], quote) {
			return token{k, strings.ReplaceAll(l.cut(k, i+1).text[1:i], quote+quote, quote)}
		}
		i++
	}
	return l.cut(punctuation, 1)
}

func span(text string, in func(byte) bool) int {
	n := 0
	for n < len(text) && in(text[n]) {
		n++
	}
	return n
}

func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isHex(c byte) bool    { return isDigit(c) || (c|0x20 >= 'a' && c|0x20 <= 'f') }
func isLetter(c byte) bool { return c == '_' || c >= 0x80 || (c|0x20 >= 'a' && c|0x20 <= 'z') }
