// Package saslprep prepares a password for SCRAM exactly as PostgreSQL and libpq do.
package saslprep

import (
	"strings"
	"unicode/utf8"

	"github.com/xdg-go/stringprep"
	"golang.org/x/text/unicode/norm"
)

// Prepare returns the bytes from which the keys are derived. A password that SASLprep prohibits is used as it is.
func Prepare(password string) string {
	if !utf8.ValidString(password) {
		return password
	}
	mapped := strings.Map(mapRune, password)
	// Unlike the RFC, PostgreSQL looks for what is prohibited before it normalises.
	rules := stringprep.Profile{Prohibits: stringprep.SASLprep.Prohibits, CheckBiDi: true}
	if _, err := rules.Prepare(mapped); err != nil || mapped == "" {
		return password
	}
	return norm.NFKC.String(mapped)
}

// todoSoftHyphen is in the RFC's table B.1, and missing from the library's.
const todoSoftHyphen = '\u1806'

// mapRune tries the spaces first, as PostgreSQL does: the zero-width space is in both tables.
func mapRune(r rune) rune {
	if stringprep.TableC1_2.Contains(r) {
		return ' '
	}
	if _, vanishes := stringprep.TableB1.Map(r); vanishes || r == todoSoftHyphen {
		return -1
	}
	return r
}
