package pgserver

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
)

const senderTimeoutName = "wal_sender_timeout"

// SenderTimeout returns the wal_sender_timeout that the client asked for, or nil. Its errors are PostgreSQL's.
func (c *Conn) SenderTimeout() (own *time.Duration, err error) {
	for _, given := range c.assignments(senderTimeoutName) {
		if given.bare != "" {
			return nil, Errorf(pgerrcode.SyntaxError, "%s requires a value", given.bare)
		}
		timeout, err := parseMilliseconds(senderTimeoutName, given.value)
		if err != nil {
			return nil, err
		}
		own = &timeout
	}
	return own, nil
}

type timeUnit struct {
	name         string
	milliseconds float64
}

// timeUnits are PostgreSQL's, largest first.
var timeUnits = []timeUnit{
	{"d", 86_400_000}, {"h", 3_600_000}, {"min", 60_000}, {"s", 1000}, {"ms", 1}, {"us", 0.001},
}

// The numbers of C's strtol and strtod.
var (
	wholeNumber = regexp.MustCompile(`^[-+]?(0[xX][[:xdigit:]]+|0[0-7]*|\d+)`)
	realNumber  = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?`)
)

// parseMilliseconds reads the value of a setting that PostgreSQL keeps as whole milliseconds.
// A config file's durations are another matter: they need a unit, and have more spellings.
func parseMilliseconds(name, value string) (time.Duration, error) {
	invalid := func(hint string) error {
		return &Error{
			Code:    pgerrcode.InvalidParameterValue,
			Message: fmt.Sprintf(`invalid value for parameter "%s": "%s"`, name, printable(value)),
			Hint:    hint,
		}
	}
	number, unit, ok := cutNumber(strings.Trim(value, whitespace))
	if !ok {
		return 0, invalid("")
	}
	if unit = strings.TrimLeft(unit, whitespace); unit != "" {
		at := slices.IndexFunc(timeUnits, func(u timeUnit) bool { return u.name == unit })
		if at < 0 {
			return 0, invalid(`Valid units for this parameter are "us", "ms", "s", "min", "h", and "d".`)
		}
		number *= timeUnits[at].milliseconds
		if at+1 < len(timeUnits) { // a fraction is rounded to the next smaller unit
			smaller := timeUnits[at+1].milliseconds
			number = math.RoundToEven(number/smaller) * smaller
		}
	}
	number = math.RoundToEven(number)
	switch {
	case number > math.MaxInt32 || number < math.MinInt32:
		return 0, invalid("Value exceeds integer range.")
	case number < 0:
		return 0, Errorf(pgerrcode.InvalidParameterValue,
			`%.0f ms is outside the valid range for parameter "%s" (0 ms .. %d ms)`, number, name, math.MaxInt32)
	}
	return time.Duration(number) * time.Millisecond, nil
}

// cutNumber takes a whole number in any of C's bases, or else a decimal one with a fraction or an exponent.
func cutNumber(text string) (number float64, rest string, ok bool) {
	digits := wholeNumber.FindString(text)
	rest = text[len(digits):]
	whole, err := strconv.ParseInt(digits, 0, 64)
	if err == nil && strings.IndexAny(rest, ".eE") != 0 {
		return float64(whole), rest, true
	}
	digits = realNumber.FindString(text)
	number, err = strconv.ParseFloat(digits, 64)
	return number, text[len(digits):], err == nil
}
