package configfile

import "strconv"

// Secret is text that prints as a placeholder. Use string(s) for its value.
type Secret string

const redacted = "[redacted]"

// String returns the placeholder.
func (Secret) String() string { return redacted }

// GoString returns the placeholder.
func (Secret) GoString() string { return strconv.Quote(redacted) }

// MarshalJSON returns the placeholder.
func (Secret) MarshalJSON() ([]byte, error) { return []byte(strconv.Quote(redacted)), nil }
