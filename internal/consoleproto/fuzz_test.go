package consoleproto

import (
	"slices"
	"strings"
	"testing"
)

func FuzzSplit(f *testing.F) {
	f.Add(`SLOT create 'it''s' "a ""b""";`)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := Split("DROP " + Quote(text) + " NOW"); err != nil || !slices.Equal(got, []string{"DROP", text, "NOW"}) {
			t.Fatalf("%q does not stay one word: %q, %v", text, got, err)
		}
		words, err := Split(text)
		if err != nil {
			return
		}
		quoted := make([]string, len(words))
		for i, word := range words {
			quoted[i] = Quote(word)
		}
		if again, err := Split(strings.Join(quoted, " ")); err != nil || !slices.Equal(again, words) {
			t.Fatalf("%q reads back as %q, %v", words, again, err)
		}
	})
}
