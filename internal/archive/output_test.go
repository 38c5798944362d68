package archive

import (
	"errors"
	"strings"
	"testing"
)

func TestOutputKeepsSecretsAndControlCharactersOut(t *testing.T) {
	environment := []string{"AWS_SECRET_ACCESS_KEY=from/the+env", "PWD=/var/lib", "USE_KEY=1"}
	for _, c := range []struct{ command, output, want string }{
		{"cp %p /var/lib/x", "cp: /var/lib/x: error 1", "cp: /var/lib/x: error 1"},
		{"tool", "\x1b[31mred\x1b[0m\a\r\u202e\x00.\n\n  next\n", "red . | next"},
		{"tool", "bad signer from/the+env", "bad signer [redacted]"},
		{"tool --cipher-pass 'open sesame'", "cannot use open sesame", "cannot use [redacted]"},
		{"PGPASSWORD=hunter2 tool", "hunter2: refused", "[redacted]: refused"},
		{"sshpass -p hunter2 scp", "hunter2: refused", "[redacted]: refused"},
		{"curl -u me:hunter2", "hunter2: refused", "[redacted]: refused"},
		{"tool", "GET https://me:hunter2@host/x?sig=abcdef&v=1", "GET https://me:[redacted]@host/x?sig=[redacted]&v=1"},
		{"tool", "Authorization: Bearer abcdefghij", "Authorization: Bearer [redacted]"},
		{"tool", "1\n2\n3\n4\n5\n6", "2 | 3 | 4 | 5 | 6"},
		{"tool", strings.Repeat("é", 1000) + "!", "..." + strings.Repeat("é", maxQuoted/2-1) + "!"},
	} {
		got := withLastLines(errors.New("failed"), presentable(c.output, c.command, environment))
		if got.Error() != "failed: "+c.want {
			t.Errorf("%q became %q", c.output, got)
		}
	}

	var written lastBytes
	_, _ = written.Write([]byte("token=hunter2" + strings.Repeat(" ", maxOutput-len("ter2"))))
	if text := strings.TrimSpace(written.text()); text != "" {
		t.Errorf("%q is left of a secret that was cut", text)
	}
}
