// Package config is the schema of walproxy's configuration files: Run, Tap and
// Prefetch, with their keys, defaults and rules. Package configfile decodes
// them, and explains the field tags.
package config

import "github.com/walproxy/walproxy/internal/configfile"

// Size is a number of bytes.
type Size = configfile.Size

// Secret is text that prints as a placeholder. Use string(s) for its value.
type Secret = configfile.Secret

// ParseSize reads a size as a file gives it, or as PostgreSQL shows a setting such as wal_segment_size.
// Its errors complete a sentence about the text, and do not quote it.
func ParseSize(text string) (Size, error) { return configfile.ParseSize(text) }

// KeepRunning gives every key of loaded that needs a restart its running value
// back, and lists those that differed.
func KeepRunning[Kind any](running, loaded *Kind) []string {
	return configfile.KeepRunning(running, loaded)
}
