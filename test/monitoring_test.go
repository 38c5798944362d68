package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var metricSelector = regexp.MustCompile(`\bwalproxy_\w+(\{[^}]*\})?`)

func sourceText(bed *testbed.Bed, path string) string {
	bed.Helper()
	return string(readFile(bed, bed.ModuleRoot(), path))
}

type alertRule struct{ Alert, Expr string }

func alertRules(bed *testbed.Bed) []alertRule {
	bed.Helper()
	var file struct{ Groups []struct{ Rules []alertRule } }
	bed.Must(yaml.Unmarshal([]byte(sourceText(bed, "monitoring/alerts.yaml")), &file))
	return file.Groups[0].Rules
}

func TestAlertRules(t *testing.T) {
	bed := parallelBed(t)
	runPromtool(bed, "", "test", "rules", filepath.Join(bed.ModuleRoot(), "monitoring/alerts_test.yaml"))
	cases := sourceText(bed, "monitoring/alerts_test.yaml")
	docs := sourceText(bed, "docs/alerts.md")
	for _, rule := range alertRules(bed) {
		if !strings.Contains(cases, "alertname: "+rule.Alert+"\n") || !strings.Contains(docs, "`"+rule.Alert+"`") {
			t.Errorf("%s lacks a test or its line in the docs", rule.Alert)
		}
	}
}

// checkMonitoringFiles gives promtool two real scrapes, with commits between
// them. Every dashboard query, and every selector in an alert, must yield a number.
func (o *operated) checkMonitoringFiles() {
	o.lintMetrics(o.tapAdmin)
	instances := map[string]testbed.Port{"proxy": o.proxy.Admin, "tap": o.tapAdmin}
	before := map[string]testbed.Metrics{}
	for name, admin := range instances {
		before[name] = o.Scrape(admin)
	}
	o.Until("a commit's WAL to come early", func() bool {
		o.primary.SQL(testbed.Insert)
		const leads = "walproxy_early_lead_seconds_count"
		return o.Scrape(o.proxy.Admin)[leads] > before["proxy"][leads]
	})
	o.primary.SQL(testbed.Insert) // so that the one before it has been counted everywhere

	var series, queries []map[string]any
	for name, admin := range instances {
		for spelling, value := range o.Scrape(admin) {
			metric, labels, _ := strings.Cut(strings.TrimSuffix(spelling, "}"), "{")
			series = append(series, map[string]any{
				"series": fmt.Sprintf("%s{instance=%q,%s}", metric, name, labels),
				"values": fmt.Sprintf("%f %f", before[name][spelling], value),
			})
		}
	}
	for _, query := range o.monitoringQueries() {
		queries = append(queries, map[string]any{ // NaN fails the comparison
			"expr":        "count((" + query + ") >= 0) > bool 0",
			"eval_time":   "1m",
			"exp_samples": []any{map[string]any{"labels": "{}", "value": 1}},
		})
	}
	text, err := yaml.Marshal(map[string]any{
		"tests": []any{map[string]any{"interval": "1m", "input_series": series, "promql_expr_test": queries}},
	})
	o.Must(err)
	runPromtool(o.Bed, "", "test", "rules", o.WriteFile("queries.yaml", string(text)))
}

func (o *operated) monitoringQueries() (queries []string) {
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	text := sourceText(o.Bed, "monitoring/dashboard.json")
	o.Must(json.Unmarshal([]byte(text), &dashboard))
	variables := strings.NewReplacer("$instance", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			o.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	queries = append(queries, regexp.MustCompile(`label_values\((\w+), instance\)`).FindStringSubmatch(text)[1])
	for _, rule := range alertRules(o.Bed) {
		queries = append(queries, metricSelector.FindAllString(rule.Expr, -1)...)
	}
	return queries
}

// checkMonitoringDocs compares the pages with what the proxy and the tap really show.
func (o *operated) checkMonitoringDocs() {
	pages := []string{"docs/monitoring.md", "docs/console.md", "docs/metrics.md"}
	var docs string
	for _, page := range pages {
		docs += sourceText(o.Bed, page)
	}
	scraped := o.ScrapeText(o.proxy.Admin) + o.ScrapeText(o.tapAdmin)
	for _, documented := range regexp.MustCompile("`(walproxy_\\w+)").FindAllStringSubmatch(docs, -1) {
		if !strings.Contains(scraped, "# TYPE "+documented[1]+" ") {
			o.Errorf("%s is documented, and not served", documented[1])
		}
	}

	shown := map[string]bool{}
	for _, metric := range regexp.MustCompile(`# TYPE (walproxy_\w+)`).FindAllStringSubmatch(scraped, -1) {
		shown[metric[1]] = true
	}
	status, err := o.proxy.Get("/status")
	o.Must(err)
	for _, field := range regexp.MustCompile(`"(\w+)": `).FindAllStringSubmatch(status, -1) {
		shown[field[1]] = true
	}
	for _, line := range regexp.MustCompile(`(?m)^([A-Z].*?)\|`).FindAllStringSubmatch(o.psql("SHOW HELP"), -1) {
		shown[line[1]] = true
		if strings.HasPrefix(line[1], "SHOW") {
			header, _, _ := strings.Cut(o.psql(line[1]), "\n")
			for column := range strings.SplitSeq(header, "|") {
				shown[column] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shown)) {
		if !strings.Contains(docs, "`"+name+"`") {
			o.Errorf("none of %v has `%s`", pages, name)
		}
	}
}
