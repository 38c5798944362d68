package metrics

import "github.com/prometheus/client_golang/prometheus"

// bounds run from an acknowledgement that waits for nothing to a stalled disk.
var bounds = []float64{
	10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6,
	0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
	1, 2.5, 10,
}

// NewHistogram returns a histogram of durations in seconds.
func NewHistogram(name, help string) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: bounds})
}

// Histogram reports one from NewHistogram.
func (s *Scrape) Histogram(h prometheus.Histogram) { s.out <- h }
