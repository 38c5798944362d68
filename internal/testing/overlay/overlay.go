// Package overlay lets the go command build the source with pieces of it
// replaced, and leaves the work tree as it is.
package overlay

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Edit replaces Old, which must stand in File exactly once, with New.
type Edit struct {
	File     string // relative to the module's root
	Old, New string
}

// Write puts edited copies of files below root into a scratch directory, and
// returns the flag that has go build or go test use them. An edit that no longer
// applies is an error.
func Write(root, scratch string, edits ...Edit) (flag string, err error) {
	copies := map[string]string{}
	for i, edit := range edits {
		original, err := filepath.Abs(filepath.Join(root, edit.File))
		if err != nil {
			return "", err
		}
		latest, edited := copies[original]
		if !edited {
			latest = original
		}
		copies[original] = filepath.Join(scratch, fmt.Sprintf("edit-%d.go", i))
		if err := edit.apply(latest, copies[original]); err != nil {
			return "", err
		}
	}
	index, err := json.Marshal(map[string]any{"Replace": copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(scratch, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, index, 0o600)
}

func (e Edit) apply(from, to string) error {
	source, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if n := strings.Count(string(source), e.Old); n != 1 {
		return fmt.Errorf("the edit no longer applies: %s has %q %d times, not once", e.File, e.Old, n)
	}
	return os.WriteFile(to, []byte(strings.Replace(string(source), e.Old, e.New, 1)), 0o600)
}
