package consoleproto

import (
	"slices"
	"testing"
)

func FuzzQuotedTextIsOneWord(f *testing.F) {
	for _, seed := range []string{"", "'", `a "b"; RELOAD`, "''\n", "\xff "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = Split(text) // must not panic
		words, err := Split("DROP SLOT " + Quote(text) + " " + Quote(text) + ";")
		if !slices.Equal(words, []string{"DROP", "SLOT", text, text}) {
			t.Errorf("got %q, %v", words, err)
		}
	})
}

func TestSplitRefuses(t *testing.T) {
	for _, text := range []string{"SHOW IO; RELOAD", "DROP SLOT 'open", `DROP SLOT "open""`} {
		if words, err := Split(text); err == nil {
			t.Errorf("%q: got %q", text, words)
		}
	}
}
