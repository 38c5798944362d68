package testbed

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

const tailLines, reportLines = 25, 80

var goCrash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|http: panic serving`)

// LogPath names the file that takes the process's standard output and error.
func (p *Process) LogPath() string { return p.bed.Path(p.Name + ".log") }

// Log returns all that the process has printed.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.LogPath()) // missing until its first start
	return string(log)
}

// WaitForLog waits until the log matches a regular expression.
func (p *Process) WaitForLog(pattern string) {
	p.bed.Helper()
	wanted := regexp.MustCompile(pattern)
	p.bed.Until(fmt.Sprintf("%s to log %q", p.Name, pattern), func() bool { return wanted.MatchString(p.Log()) })
}

func (p *Process) logTail() string {
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return fmt.Sprintf("--- end of %s's log\n%s", p.Name, strings.Join(lines[max(0, len(lines)-tailLines):], "\n"))
}

// crashReport returns the start of a log's first race report or panic.
func crashReport(log string) string {
	at := goCrash.FindStringIndex(log)
	if at == nil {
		return ""
	}
	lines := strings.Split(log[at[0]:], "\n")
	return strings.Join(lines[:min(len(lines), reportLines)], "\n")
}
