package main

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/overlay"
)

// This tells whoever edits a rule at once, without the time that killing takes.
func TestEveryMutantStillApplies(t *testing.T) {
	for _, m := range mutants {
		if _, err := overlay.Write("../../..", t.TempDir(), m.edit()); err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
}
