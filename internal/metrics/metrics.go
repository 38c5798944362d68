// Package metrics serves Prometheus metrics that are computed when they are
// scraped, so that a process pays nothing for them in between.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const prefix = "walproxy_"

// mostScrapes bounds the memory that an endpoint without a login can be made to use.
const mostScrapes = 8

// Handler serves what collect reports, and the usual metrics of a Go process.
func Handler(collect func(*Scrape)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector(collect),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: mostScrapes,
	})
}

type collector func(*Scrape)

// Describe says nothing, which lets the series differ from scrape to scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c(&Scrape{out: out, descriptions: map[string]*prometheus.Desc{}})
}

// Scrape takes the samples of one request. Names get the prefix walproxy_.
// Labels are pairs of a name and a value, and a value may be any text.
type Scrape struct {
	out          chan<- prometheus.Metric
	descriptions map[string]*prometheus.Desc
}

// Gauge reports a value that can rise and fall.
func (s *Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.sample(prometheus.GaugeValue, name, help, value, labels)
}

// Flag reports a gauge that is 1 or 0.
func (s *Scrape) Flag(name, help string, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Counter reports a total since the process started.
func (s *Scrape) Counter(name, help string, value float64, labels ...string) {
	s.sample(prometheus.CounterValue, name, help, value, labels)
}

func (s *Scrape) sample(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help, labels), kind, value, labelValues(labels)...)
}

func (s *Scrape) describe(name, help string, labels []string) *prometheus.Desc {
	if s.descriptions[name] == nil {
		var names []string
		for i := 0; i < len(labels); i += 2 {
			names = append(names, labels[i])
		}
		s.descriptions[name] = prometheus.NewDesc(prefix+name, help, names, nil)
	}
	return s.descriptions[name]
}

func labelValues(labels []string) []string {
	values := make([]string, len(labels)/2)
	for i := range values {
		values[i] = strings.ToValidUTF8(labels[2*i+1], "?")
	}
	return values
}
