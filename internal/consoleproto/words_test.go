package consoleproto

import (
	"slices"
	"strings"
	"testing"
)

func FuzzSplit(f *testing.F) {
	for _, seed := range []string{"", "'", `a "b"; RELOAD`, "''\n", "\xff ", `SLOT create 'it''s' "a ""b""";`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		requireWords(t, "DROP "+Quote(text)+" NOW", "DROP", text, "NOW")
		requireWords(t, "DROP SLOT "+Quote(text)+" "+Quote(text)+";", "DROP", "SLOT", text, text)

		// Whatever can be split reads back the same once it is quoted.
		words, err := Split(text)
		if err != nil {
			return
		}
		quoted := make([]string, len(words))
		for i, word := range words {
			quoted[i] = Quote(word)
		}
		requireWords(t, strings.Join(quoted, " "), words...)
	})
}

func requireWords(t *testing.T, command string, want ...string) {
	t.Helper()
	if got, err := Split(command); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%q: got %q, %v; want %q", command, got, err, want)
	}
}

func TestSplitRefuses(t *testing.T) {
	for _, text := range []string{"SHOW IO; RELOAD", "DROP SLOT 'open", `DROP SLOT "open""`} {
		if words, err := Split(text); err == nil {
			t.Errorf("%q: got %q", text, words)
		}
	}
}
