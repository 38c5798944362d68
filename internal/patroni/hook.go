package patroni

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/walproxy/walproxy/internal/connstring"
)

// hook is the pre_promote command. It names every proxy, so that a member needs no file but the program and passwords.
type hook struct {
	program string
	proxies []connstring.Conninfo
	standby connstring.Conninfo
}

var (
	secretKeywords = []string{"password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"}
	fileKeywords   = []string{"passfile", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir"}
)

// forMembers readies a conninfo for the hook, which runs on other hosts and is logged there.
func forMembers(conninfo connstring.Conninfo) (connstring.Conninfo, error) {
	for _, keyword := range fileKeywords {
		path := conninfo.Value(keyword)
		if path != "" && path != "system" && !filepath.IsAbs(path) {
			return "", fmt.Errorf("its %s must be an absolute path, which the members have too", keyword)
		}
	}
	if conninfo.Value("passfile") != "" {
		return conninfo.Without("password"), nil
	}
	return conninfo, nil
}

func (h hook) command() string {
	words := []string{quoteWord(h.program), "handover"}
	for _, proxy := range h.proxies {
		words = append(words, "--proxy", quoteWord(string(proxy)))
	}
	return strings.Join(append(words, "--standby", quoteWord(string(h.standby))), " ")
}

// redacted is the command without its secrets.
func (h hook) redacted() string {
	shown := hook{program: h.program, standby: redact(h.standby)}
	for _, proxy := range h.proxies {
		shown.proxies = append(shown.proxies, redact(proxy))
	}
	return shown.command()
}

func redact(conninfo connstring.Conninfo) connstring.Conninfo {
	for _, keyword := range secretKeywords {
		if conninfo.Value(keyword) != "" {
			conninfo = conninfo.Without(keyword).With(keyword, "REDACTED")
		}
	}
	return conninfo
}

var plainWord = regexp.MustCompile(`^[\w/.:=,@%+-]+$`)

// quoteWord quotes for Python's shlex, with which Patroni splits the hook. A shell reads the result the same way.
func quoteWord(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case !strings.ContainsAny(word, "\"\\$`!"):
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
