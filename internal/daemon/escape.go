package daemon

import (
	"bytes"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// escaper writes log entries, one a call, so that a terminal only shows them. A client's
// text can be in any of them, and JSON's own escapes leave out DEL, the C1 controls
// and the marks that reverse a line. These escapes are JSON's too, so an entry stays valid.
type escaper struct{ out io.Writer }

func (e escaper) Write(entry []byte) (int, error) {
	line := make([]byte, 0, len(entry))
	for _, r := range string(bytes.TrimSuffix(entry, []byte("\n"))) {
		if unicode.IsGraphic(r) || r == '\t' { // tabs divide the console format's columns
			line = append(line, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	if _, err := e.out.Write(append(line, '\n')); err != nil {
		return 0, err
	}
	return len(entry), nil
}
