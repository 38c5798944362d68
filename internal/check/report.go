package check

import (
	"fmt"
	"strings"
	"unicode"
)

type level string

const (
	levelOK      level = "ok"
	levelWarning level = "warning"
	levelError   level = "error"
)

type finding struct {
	level               level
	topic, text, remedy string
}

// fix says what to do about a warning or an error.
func (f *finding) fix(format string, args ...any) { f.remedy = fmt.Sprintf(format, args...) }

// Report is what a check found, in order.
type Report struct {
	findings []*finding
	topic    string // of the findings to come
}

func (r *Report) add(level level, format string, args ...any) *finding {
	f := &finding{level: level, topic: r.topic, text: fmt.Sprintf(format, args...)}
	r.findings = append(r.findings, f)
	return f
}

func (r *Report) ok(format string, args ...any) { r.add(levelOK, format, args...) }

func (r *Report) warn(format string, args ...any) *finding {
	return r.add(levelWarning, format, args...)
}

func (r *Report) fail(format string, args ...any) *finding { return r.add(levelError, format, args...) }

func (r *Report) count(level level) (n int) {
	for _, f := range r.findings {
		if f.level == level {
			n++
		}
	}
	return n
}

// Failed reports whether there is an error among the findings.
func (r *Report) Failed() bool { return r.count(levelError) > 0 }

// String gives a line for each finding, another for its fix, and the totals.
func (r *Report) String() string {
	const line = "%-7s  %-11s  %s\n"
	var text strings.Builder
	for _, f := range r.findings {
		fmt.Fprintf(&text, line, f.level, f.topic, oneLine(f.text))
		if f.remedy != "" {
			fmt.Fprintf(&text, line, "", "", "fix: "+oneLine(f.remedy))
		}
	}
	fmt.Fprintf(&text, "\n%s, %s\n", r.total(levelError), r.total(levelWarning))
	return text.String()
}

func (r *Report) total(level level) string {
	if n := r.count(level); n != 1 {
		return fmt.Sprintf("%d %ss", n, level)
	}
	return "1 " + string(level)
}

// oneLine keeps a server's words from forging a finding or steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
