package quorum

import (
	"fmt"
	"strconv"
	"unicode/utf8"
)

// Parse reads PostgreSQL's grammar for synchronous_standby_names:
//
//	name [, ...]
//	[ANY | FIRST] number ( name [, ...] )
//
// Empty text gives the nil Rule.
func Parse(text string) (*Rule, error) {
	if text == "" {
		return nil, nil
	}
	p := parser{text: text, token: scan(text, 0)}
	rule := &Rule{need: 1}

	rule.anyOf = p.accept(tokenAny)
	// A leading number is a standby's name unless a parenthesis follows it.
	counted := rule.anyOf || p.accept(tokenFirst) ||
		p.token.kind == tokenNumber && scan(text, p.token.end).kind == tokenOpen
	if counted {
		number := p.token
		if !p.accept(tokenNumber) {
			return nil, p.expected("the number of standbys")
		}
		need, err := strconv.ParseInt(number.value, 10, 32)
		if err != nil || need == 0 {
			return nil, p.errorAt(number, "the number of standbys must be between 1 and 2147483647")
		}
		rule.need = int(need)
		if !p.accept(tokenOpen) {
			return nil, p.expected(`"("`)
		}
	}
	for more := true; more; more = p.accept(tokenComma) {
		name := p.token.value
		if !p.accept(tokenName) && !p.accept(tokenNumber) {
			return nil, p.expected("a standby name")
		}
		rule.names = append(rule.names, name)
	}
	if counted && !p.accept(tokenClose) {
		return nil, p.expected(`"," or ")"`)
	}
	if p.token.kind != tokenEnd {
		return nil, p.expected("the end of the list")
	}
	return rule, nil
}

type parser struct {
	text  string
	token token
}

func (p *parser) accept(kind tokenKind) bool {
	if p.token.kind != kind {
		return false
	}
	p.token = scan(p.text, p.token.end)
	return true
}

func (p *parser) expected(what string) error {
	switch p.token.kind {
	case tokenEnd:
		return p.errorAt(p.token, "expected "+what+", but the text ends")
	case tokenUnterminated:
		return p.errorAt(p.token, "the quoted name is not closed")
	case tokenJunk, tokenAny, tokenFirst:
		return p.errorAt(p.token,
			fmt.Sprintf("expected %s, found %q (a name that contains it needs double quotes)", what, p.token.value))
	default:
		return p.errorAt(p.token, fmt.Sprintf("expected %s, found %.64q", what, p.token.value))
	}
}

func (p *parser) errorAt(t token, problem string) error {
	return fmt.Errorf("at character %d: %s", utf8.RuneCountInString(p.text[:t.start])+1, problem)
}
