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

// Findings are what a check found, in order.
type Findings struct {
	list  []*finding
	topic string // of the findings to come
}

func (fs *Findings) add(level level, format string, args ...any) *finding {
	f := &finding{level: level, topic: fs.topic, text: fmt.Sprintf(format, args...)}
	fs.list = append(fs.list, f)
	return f
}

func (fs *Findings) ok(format string, args ...any) { fs.add(levelOK, format, args...) }

func (fs *Findings) warn(format string, args ...any) *finding {
	return fs.add(levelWarning, format, args...)
}

func (fs *Findings) fail(format string, args ...any) *finding {
	return fs.add(levelError, format, args...)
}

func (fs *Findings) count(level level) (n int) {
	for _, f := range fs.list {
		if f.level == level {
			n++
		}
	}
	return n
}

// Failed reports whether there is an error among the findings.
func (fs *Findings) Failed() bool { return fs.count(levelError) > 0 }

// String gives a line for each finding, another for its fix, and the totals.
func (fs *Findings) String() string {
	const line = "%-7s  %-11s  %s\n"
	var text strings.Builder
	for _, f := range fs.list {
		fmt.Fprintf(&text, line, f.level, f.topic, oneLine(f.text))
		if f.remedy != "" {
			fmt.Fprintf(&text, line, "", "", "fix: "+oneLine(f.remedy))
		}
	}
	fmt.Fprintf(&text, "\n%s, %s\n", fs.total(levelError), fs.total(levelWarning))
	return text.String()
}

func (fs *Findings) total(level level) string {
	if n := fs.count(level); n != 1 {
		return fmt.Sprintf("%d %ss", n, level)
	}
	return "1 " + string(level)
}

// oneLine keeps a server's words from forging a finding or steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
