package report

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/walproxy/walproxy/internal/status"
)

// Table aligns rows in columns. Cells may quote a peer, so their control
// characters become spaces. An empty cell is a dash.
func Table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = strings.Map(visible, cmp.Or(cell, "-"))
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a strings.Builder takes everything
	return text.String()
}

func visible(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

// UnlessZero is the cell for a position or an id, of which zero means none.
func UnlessZero[T ~uint64](value T) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprint(value)
}

func lag(l *status.Lag) string {
	switch {
	case l == nil:
		return ""
	case l.Bytes == 0:
		return "0"
	}
	return size(int64(l.Bytes)) + ", " + seconds(l.Seconds)
}

func size(bytes int64) string {
	value := float64(bytes)
	units := []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for value >= 1024 {
		value /= 1024
		units = units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + units[0]
}

func seconds(s float64) string { return duration(time.Duration(s * float64(time.Second))) }

// duration keeps two or three digits. A proxy on another host may give a time in the future.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= day:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dmin", d/time.Hour, d%time.Hour/time.Minute)
	case d >= time.Minute:
		return fmt.Sprintf("%dmin%ds", d/time.Minute, d%time.Minute/time.Second)
	case d >= time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return fmt.Sprintf("%.1fms", max(0, d).Seconds()*1000)
}
