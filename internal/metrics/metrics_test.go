package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestExposition(t *testing.T) {
	h := NewHistogram("wait_seconds", "Help.")
	for _, d := range []time.Duration{0, time.Millisecond, time.Millisecond + 1, time.Minute} {
		h.Observe(d.Seconds())
	}
	response := httptest.NewRecorder()
	Handler(func(m *Scrape) {
		m.Histogram(h)
		m.Flag("named", "Help.", true, "name", "a\"}\n\\\xff")
	}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range []string{
		`walproxy_wait_seconds_bucket{le="0.0005"} 1`,
		`walproxy_wait_seconds_bucket{le="0.001"} 2`,
		`walproxy_wait_seconds_bucket{le="10"} 3`,
		`walproxy_wait_seconds_bucket{le="+Inf"} 4`,
		`walproxy_wait_seconds_sum 60.002000001`,
		`walproxy_named{name="a\"}\n\\?"} 1`,
	} {
		if !strings.Contains(response.Body.String(), "\n"+line+"\n") {
			t.Errorf("%s is missing from\n%s", line, response.Body)
		}
	}
}
