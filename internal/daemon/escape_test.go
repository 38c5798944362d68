package daemon

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

func TestNoControlCharacterReachesTheLog(t *testing.T) {
	const text = "é \x1b[2J \u009b31m \x7f \r\nforged \u202e \u2028 \U000e0001 \a"
	for _, format := range []string{"json", "console"} {
		var out strings.Builder
		logger, _ := newLogger(config.Log{Format: format}, &out)
		logger.Warn(text, zap.String("name", text), zap.Error(errors.New("\x9b"+text)))
		line, ended := strings.CutSuffix(out.String(), "\n")
		isHidden := func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }
		if !ended || !utf8.ValidString(line) || strings.ContainsFunc(line, isHidden) || !strings.Contains(line, "é") {
			t.Errorf("the %s log has %q", format, out.String())
		}
		if format == "json" {
			var entry struct{ Msg, Name string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Msg != text || entry.Name != text {
				t.Errorf("%q reads back as %q: %v", line, entry, err)
			}
		}
	}
}
