package views

import (
	"regexp"
	"strings"
)

type tokenKind uint8

const (
	word    tokenKind = iota // a keyword, a bare name or a number
	quoted                   // a name in double quotes
	literal                  // a string of any kind
	symbol                   // any other byte
)

// token is a piece of SQL. Its text is in lower case for a word, unquoted for a name, and empty for a string.
type token struct {
	kind       tokenKind
	text       string
	start, end int
}

// keyword is the text of a word or a symbol, which a quoted name cannot pass for.
func (t token) keyword() string {
	if t.kind == quoted {
		return ""
	}
	return t.text
}

var (
	// A number's point is part of it, or what follows "1." would pass for a column.
	bareWord  = regexp.MustCompile(`^(\d+\.|[\w[:^ascii:]][\w$[:^ascii:]]*)`)
	dollarTag = regexp.MustCompile(`^\$([A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)
)

// tokenize splits SQL as PostgreSQL does, and drops spaces and comments. With
// backslashes, a backslash escapes in every string, as when standard_conforming_strings
// is off. It fails if a string, a name or a comment has no end.
func tokenize(sql string, backslashes bool) (tokens []token, ok bool) {
	// E'..' starts a string with escapes, and a string right after it continues it.
	inEscapeString := false
	for at := 0; at < len(sql); {
		rest := sql[at:]
		if skip := blankLength(rest); skip < 0 {
			return nil, false
		} else if skip > 0 {
			at += skip
			continue
		}
		next, length := token{kind: literal, start: at}, 1
		inEscapeString = inEscapeString && rest[0] == '\''
		switch tag := dollarTag.FindString(rest); {
		case rest[0] == '\'':
			length = quotedLength(rest, backslashes || inEscapeString)
		case strings.HasPrefix(rest, "E'"), strings.HasPrefix(rest, "e'"):
			inEscapeString = true
		case tag != "":
			length = dollarQuotedLength(rest, tag)
		case rest[0] == '"':
			length = quotedLength(rest, false)
			next.kind, next.text = quoted, rest[1:max(length-1, 1)]
		default:
			next.kind, next.text = symbol, rest[:1]
			if bare := bareWord.FindString(rest); bare != "" {
				length = len(bare)
				next.kind, next.text = word, strings.ToLower(bare)
			}
		}
		if length < 0 {
			return nil, false
		}
		at += length
		next.end = at
		tokens = append(tokens, next)
	}
	return tokens, true
}

// blankLength is the length of the space or comment that text starts with, or -1 if that has no end.
func blankLength(text string) int {
	switch {
	case strings.ContainsAny(text[:1], " \t\n\r\f\v"):
		return 1
	case strings.HasPrefix(text, "--"):
		if end := strings.IndexAny(text, "\r\n"); end >= 0 {
			return end
		}
		return len(text)
	case strings.HasPrefix(text, "/*"):
		return commentLength(text)
	}
	return 0
}

// commentLength allows for comments within comments.
func commentLength(text string) int {
	depth := 0
	for at := 0; at+1 < len(text); at++ {
		switch text[at : at+2] {
		case "/*":
			depth++
			at++
		case "*/":
			depth--
			at++
		}
		if depth == 0 {
			return at + 1
		}
	}
	return -1
}

// quotedLength finds the quote that matches text's first byte, or returns -1.
func quotedLength(text string, backslashes bool) int {
	quote := text[0]
	for at := 1; at < len(text); at++ {
		isDoubled := at+1 < len(text) && text[at+1] == quote
		switch {
		case text[at] == '\\' && backslashes, text[at] == quote && isDoubled:
			at++
		case text[at] == quote:
			return at + 1
		}
	}
	return -1
}

func dollarQuotedLength(text, tag string) int {
	content, _, closed := strings.Cut(text[len(tag):], tag)
	if !closed {
		return -1
	}
	return len(tag) + len(content) + len(tag)
}

// dependsOnEncoding reports a byte that is punctuation in UTF-8, and may be half a character in SJIS, BIG5 or GBK.
func dependsOnEncoding(sql string) bool {
	for at := 1; at < len(sql); at++ {
		if sql[at-1] >= 0x80 && strings.ContainsAny(sql[at:at+1], "@[\\]^`{|}~") {
			return true
		}
	}
	return false
}
