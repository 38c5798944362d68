package benchkit

import (
	"fmt"
	"strings"
)

// Heading prints a title, and starts a Markdown table under it.
func Heading(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat("-|", len(columns)))
}

// Row prints a row of the table. The format separates its cells with " | ".
func Row(format string, args ...any) { fmt.Printf("| "+format+" |\n", args...) }
