package quorum

import "strings"

type tokenKind int

const (
	tokenEnd tokenKind = iota
	tokenName
	tokenNumber
	tokenAny
	tokenFirst
	tokenComma
	tokenOpen
	tokenClose
	tokenUnterminated
	tokenJunk
)

type token struct {
	kind       tokenKind
	value      string // without quotes
	start, end int
}

// scan returns the first token of text at or after offset start.
func scan(text string, start int) token {
	start = skip(text, start, isSpace)
	if start == len(text) {
		return token{kind: tokenEnd, start: start, end: start}
	}
	kind := tokenJunk
	end := start + 1
	switch c := text[start]; {
	case c == '"':
		return scanQuoted(text, start)
	case c == '*':
		kind = tokenName
	case c == ',':
		kind = tokenComma
	case c == '(':
		kind = tokenOpen
	case c == ')':
		kind = tokenClose
	case isDigit(c):
		kind = tokenNumber
		end = skip(text, start, isDigit)
	case startsName(c):
		kind = tokenName
		end = skip(text, start, continuesName)
		if word := text[start:end]; equalFoldASCII(word, "any") {
			kind = tokenAny
		} else if equalFoldASCII(word, "first") {
			kind = tokenFirst
		}
	}
	return token{kind, text[start:end], start, end}
}

func scanQuoted(text string, start int) token {
	for i := start + 1; i < len(text); i++ {
		if strings.HasPrefix(text[i:], `""`) {
			i++
		} else if text[i] == '"' {
			return token{tokenName, strings.ReplaceAll(text[start+1:i], `""`, `"`), start, i + 1}
		}
	}
	return token{kind: tokenUnterminated, start: start, end: len(text)}
}

// quote returns name in a form that scans as that name.
func quote(name string) string {
	if t := scan(name, 0); (t.kind == tokenName || t.kind == tokenNumber) && t.value == name {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

func skip(text string, i int, matches func(byte) bool) int {
	for i < len(text) && matches(text[i]) {
		i++
	}
	return i
}

func isSpace(c byte) bool       { return c == ' ' || '\t' <= c && c <= '\r' }
func isDigit(c byte) bool       { return '0' <= c && c <= '9' }
func isLetter(c byte) bool      { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func startsName(c byte) bool    { return isLetter(c) || c == '_' || c >= 0x80 }
func continuesName(c byte) bool { return startsName(c) || isDigit(c) || c == '$' }
