package pgserver

import (
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
)

// Mode is the kind of connection that a client asked for.
type Mode int

// The values of the replication startup parameter.
const (
	SQL Mode = iota
	Physical
	Logical
)

// maxNameLength is the longest name that PostgreSQL keeps.
const maxNameLength = 63

// Replication interprets the replication startup parameter.
func (c *Conn) Replication() (Mode, error) {
	value, given := c.Params["replication"]
	word := strings.ToLower(value)
	// PostgreSQL takes any prefix of a boolean that is not ambiguous.
	abbreviates := func(full string) bool { return word != "" && strings.HasPrefix(full, word) }
	switch {
	case value == "database":
		return Logical, nil
	case abbreviates("true") || abbreviates("yes") || word == "on" || word == "1":
		return Physical, nil
	case !given || abbreviates("false") || abbreviates("no") || word == "of" || word == "off" || word == "0":
		return SQL, nil
	}
	return SQL, &Error{
		Code:    pgerrcode.InvalidParameterValue,
		Message: fmt.Sprintf(`invalid value for parameter "replication": "%s"`, printable(value)),
		Hint:    `Valid values are: "false", 0, "true", 1, "database".`,
	}
}

// ApplicationName returns the client's name as PostgreSQL would show it.
func (c *Conn) ApplicationName() string { return printable(c.Params["application_name"]) }

// printable writes bytes outside printable ASCII as \xNN and cuts the result
// to a name's length, so that it is safe in a log or on a terminal.
func printable(text string) string {
	var clean []byte
	for i := 0; i < len(text) && len(clean) < maxNameLength; i++ {
		if b := text[i]; ' ' <= b && b <= '~' {
			clean = append(clean, b)
		} else {
			clean = fmt.Appendf(clean, `\x%02x`, b)
		}
	}
	return string(clean[:min(len(clean), maxNameLength)])
}
