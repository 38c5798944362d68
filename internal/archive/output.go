package archive

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// maxOutput is how much of a command's output is logged. An error quotes less of it.
	maxOutput      = 4 << 10
	maxQuotedLines = 5
	maxQuoted      = 600
	// minSecret keeps a setting such as USE_KEY=1 from hiding every digit.
	minSecret = 4
	hidden    = "[redacted]"

	secretName = `[\w.-]*(?:pass|pwd|secret|token|key|credential|signature|authorization|sas\b|sig\b)[\w.-]*`
	shellWord  = `(?:"[^"\n]*"|'[^'\n]*'|[^\s"';&|]+)`
)

var (
	isSecretName = regexp.MustCompile(`(?i)^` + secretName + `$`)
	// The last group of each of these is a secret.
	urlPassword  = regexp.MustCompile(`://[^\s/:@]*:([^\s@]+)@`)
	secretValue  = regexp.MustCompile(`(?i)` + secretName + `"?=(` + shellWord + `)`)
	secretHeader = regexp.MustCompile(`(?i)(?:authorization|token|api-?key)"?: *(?:bearer |basic )?([^\s"']{8,})`)
	secretOption = regexp.MustCompile(`(?i)(?:--` + secretName + `|sshpass +-p) +(` + shellWord + `)`)
	userOption   = regexp.MustCompile(`\s(?:-u|--user)[ =]*["']?[^\s:]+:([^\s"']+)`)

	terminalEscape = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")
)

// lastBytes keeps the end of what is written to it.
type lastBytes struct {
	kept []byte
	cut  bool
}

func (b *lastBytes) Write(p []byte) (int, error) {
	b.kept = append(b.kept, p...)
	excess := max(0, len(b.kept)-maxOutput)
	b.kept = b.kept[excess:]
	b.cut = b.cut || excess > 0
	return len(p), nil
}

// text leaves out a word that was cut, since half a secret would not be recognised.
func (b *lastBytes) text() string {
	if !b.cut {
		return string(b.kept)
	}
	return strings.TrimLeftFunc(string(b.kept), func(r rune) bool { return !unicode.IsSpace(r) })
}

// presentable takes out of a command's output all control characters but the
// newline, and whatever it, the command or the environment marks as a secret.
func presentable(output, command string, environment []string) string {
	output = terminalEscape.ReplaceAllString(output, "")
	var replacements []string
	for _, secret := range findSecrets(command+"\n"+output, environment) {
		replacements = append(replacements, secret, hidden)
	}
	output = strings.NewReplacer(replacements...).Replace(output)
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, output))
}

// findSecrets puts the longest first, since one may begin with another.
func findSecrets(text string, environment []string) (secrets []string) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if isSecretName.MatchString(name) && name != "PWD" && name != "OLDPWD" {
			secrets = append(secrets, strings.Split(value, "\n")...)
		}
	}
	for _, pattern := range []*regexp.Regexp{urlPassword, secretValue, secretHeader, secretOption, userOption} {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			secrets = append(secrets, strings.Trim(match[1], `"'`))
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < minSecret })
}

// withLastLines adds the end of a presentable output to an error, on one line.
func withLastLines(err error, output string) error {
	var lines []string
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	if len(lines) == 0 {
		return err
	}
	quoted := strings.Join(lines[max(0, len(lines)-maxQuotedLines):], " | ")
	if len(quoted) > maxQuoted {
		quoted = "..." + strings.ToValidUTF8(quoted[len(quoted)-maxQuoted:], "")
	}
	return fmt.Errorf("%w: %s", err, quoted)
}
