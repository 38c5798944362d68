package configfile

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

const megabyte = 1 << 20

// String uses the largest unit that divides the size, as PostgreSQL does.
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	units := []string{"B", "kB", "MB", "GB", "TB"}
	for len(units) > 1 && s%1024 == 0 {
		s /= 1024
		units = units[1:]
	}
	return strconv.FormatInt(int64(s), 10) + units[0]
}

var (
	quantity = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*([a-zµ]*)$`)

	sizeUnits = map[string]int64{
		"": 1, "b": 1,
		"k": 1 << 10, "kb": 1 << 10, "ki": 1 << 10, "kib": 1 << 10,
		"m": 1 << 20, "mb": 1 << 20, "mi": 1 << 20, "mib": 1 << 20,
		"g": 1 << 30, "gb": 1 << 30, "gi": 1 << 30, "gib": 1 << 30,
		"t": 1 << 40, "tb": 1 << 40, "ti": 1 << 40, "tib": 1 << 40,
	}

	// durationUnits are PostgreSQL's; Go's own are left to time.ParseDuration.
	durationUnits = map[string]time.Duration{
		"us": time.Microsecond, "ms": time.Millisecond, "s": time.Second, "sec": time.Second,
		"min": time.Minute, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}

	errSize     = errors.New("is not a size; write a number and one of the units B, kB, MB, GB and TB, such as 64MB")
	errDuration = errors.New("is not a duration; " +
		"write a number and one of the units us, ms, s, min, h and d, such as 30s")
	errTooLarge = errors.New("is too large")
)

// ParseSize reads a number and a unit. Its errors complete a sentence about the text, and do not quote it.
func ParseSize(text string) (Size, error) {
	parts := quantity.FindStringSubmatch(strings.ToLower(text))
	if parts == nil || sizeUnits[parts[2]] == 0 {
		return 0, errSize
	}
	size, err := scale(parts[1], sizeUnits[parts[2]])
	// In postgresql.conf a bare 1024 would be megabytes, so don't guess.
	if parts[2] == "" && 0 < size && size < megabyte {
		return 0, errors.New("needs a unit, such as MB")
	}
	return Size(size), err
}

// ParseDuration reads a time with its unit, in the spelling of PostgreSQL or of Go.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(text)
	if text == "off" || text == "0" {
		return 0, nil
	}
	if parts := quantity.FindStringSubmatch(text); parts != nil {
		if parts[2] == "" {
			return 0, errors.New("needs a unit, such as s or ms")
		}
		if unit, ok := durationUnits[parts[2]]; ok {
			duration, err := scale(parts[1], int64(unit))
			return time.Duration(duration), err
		}
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, errDuration
	}
	return duration, nil
}

func scale(number string, unit int64) (int64, error) {
	n, err := strconv.ParseFloat(number, 64)
	n = math.Round(n * float64(unit))
	if err != nil || n >= math.MaxInt64 {
		return 0, errTooLarge
	}
	return int64(n), nil
}

// FormatDuration uses the largest of PostgreSQL's units that divides d.
func FormatDuration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	for _, name := range []string{"d", "h", "min", "s", "ms", "us"} {
		if unit := durationUnits[name]; d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + name
		}
	}
	return d.String()
}
