package configfile

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var (
	reference    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	variableName = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(:-[^}]*)?\}$`)
)

// expand replaces ${NAME} and ${NAME:-fallback} from the environment, and $${
// with ${. Every other $ stays, as SCRAM verifiers need. Replacements are not
// expanded again.
func expand(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" || err != nil {
			return "${"
		}
		parts := variableName.FindStringSubmatch(match)
		if parts == nil {
			err = errors.New("expected ${NAME} or ${NAME:-fallback}; write $${ for a literal ${")
			return ""
		}
		name := parts[1]
		value, set := os.LookupEnv(name)
		switch fallback, hasFallback := strings.CutPrefix(parts[2], ":-"); {
		case value == "" && hasFallback:
			return fallback
		case !set && (match == text || name == strings.ToUpper(name)):
			err = fmt.Errorf("environment variable %s is not set", name)
		case !set:
			// This may be no variable at all, but the middle of a password.
			err = errors.New("names an environment variable that is not set; write $${ for a literal ${")
		}
		return value
	})
	return expanded, err
}
