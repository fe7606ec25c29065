//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

const (
	chartWidth, chartMargin = 640, 16
	barLeft, barSpan        = 84, 480
	chartLine               = 20
)

// chart draws each row that has another program in it, to a scale of its own.
// It brings its own background, since an image cannot know the page's.
func chart(rows []row, found samples) []byte {
	var body bytes.Buffer
	y := chartMargin
	text := func(x int, weight, words string) {
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-weight="%s">%s</text>`+"\n", x, y+14, weight, html.EscapeString(words))
	}
	for _, r := range rows {
		var names []string
		var costs []float64
		for _, p := range []proxy{postern, squid, nginx} {
			if cost, ok := found.median(cell{r.name, p.name}); ok && cost > 0 {
				names, costs = append(names, p.name), append(costs, cost)
			}
		}
		if len(costs) < 2 {
			continue
		}
		text(chartMargin, "bold", r.title)
		for i, name := range names {
			y += chartLine
			width, fill := int(barSpan*costs[i]/slices.Max(costs)), "#8c959f"
			if name == postern.name {
				fill = "#0969da"
			}
			text(chartMargin, "normal", name)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="14" rx="2" fill="%s"/>`+"\n", barLeft, y+3, width, fill)
			text(barLeft+width+6, "normal", found.format(cell{r.name, name}))
		}
		y += chartLine * 3 / 2
	}
	text(chartMargin, "normal", "CPU time or memory for a unit of work. Shorter is better.")
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>The cost of Postern, Squid and nginx</title>
<rect width="100%%" height="100%%" rx="8" fill="#f6f8fa"/>
%[3]s</svg>
`, chartWidth, y+chartLine+chartMargin, body.Bytes())
}
