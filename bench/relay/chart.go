package main

import (
	"fmt"
	"html"
	"strings"
)

// chart is horizontal bars in titled groups, under headings. Each heading has its own scale.
type chart struct{ panels []panel }

type panel struct {
	heading string
	groups  []barGroup
}

type barGroup struct {
	title string
	bars  []bar
}

type bar struct {
	label string
	value float64
}

func (c *chart) add(heading string, group barGroup) {
	if n := len(c.panels); n == 0 || c.panels[n-1].heading != heading {
		c.panels = append(c.panels, panel{heading: heading})
	}
	last := &c.panels[len(c.panels)-1]
	last.groups = append(last.groups, group)
}

func (c *chart) svg() []byte {
	const width, left, longest, line = 720, 220, 430, 18
	var body []byte
	y := 0
	text := func(x int, attributes, content string) {
		body = fmt.Appendf(body, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	for _, p := range c.panels {
		most := 0.0
		for _, group := range p.groups {
			for _, b := range group.bars {
				most = max(most, b.value)
			}
		}
		y += 2 * line
		text(16, ` font-size="16" font-weight="bold"`, p.heading+" (less is better)")
		for _, group := range p.groups {
			y += line + 8
			text(16, ` font-weight="bold"`, group.title)
			for _, b := range group.bars {
				y += line
				colour := "#9aa5b1"
				length := int(longest * b.value / most)
				if strings.HasPrefix(b.label, "walproxy") {
					colour = "#1f6fb2"
				}
				text(left-8, ` text-anchor="end"`, b.label)
				body = fmt.Appendf(body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"14\" fill=\"%s\"/>\n",
					left, y-11, length, colour)
				text(left+length+6, "", fmt.Sprintf("%.0f", b.value))
			}
		}
	}
	const document = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" ` +
		`font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`
	return fmt.Appendf(nil, document, width, y+line, body)
}
