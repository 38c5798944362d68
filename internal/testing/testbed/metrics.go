package testbed

import (
	"io"
	"strconv"
	"strings"
)

// Metrics maps each series, spelt as in the exposition format, to its value.
type Metrics map[string]float64

// Scrape fetches /metrics from an admin address.
func (b *Bed) Scrape(admin Endpoint) Metrics {
	b.Helper()
	metrics := Metrics{}
	for line := range strings.Lines(b.ScrapeText(admin)) {
		if cut := strings.LastIndex(line, " "); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			b.Must(err)
			metrics[line[:cut]] = value
		}
	}
	return metrics
}

// ScrapeText is Scrape without the parsing.
func (b *Bed) ScrapeText(admin Endpoint) string {
	b.Helper()
	response, err := adminClient.Get("http://" + admin.Addr() + "/metrics")
	b.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	b.Must(err)
	return string(body)
}
