package test

import (
	"fmt"
	"maps"
	"strconv"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// operated is a cluster that an operator works on while its standby streams.
type operated struct {
	*testbed.Bed
	primary, standby *testbed.Postgres
	tap              *testbed.Tap
	tapAdmin         testbed.Port
	proxy            *testbed.Proxy
}

func operatorUsers(adminPassword string) []testbed.Settings {
	return append(testbed.Users(), testbed.Settings{"name": "boss", "password": adminPassword, "admin": true})
}

// scenario runs a subtest on the shared cluster. It puts the proxy's settings back afterwards, so that scenarios
// neither depend on one another nor fail together.
func (o *operated) scenario(t *testing.T, name string, run func()) {
	t.Run(name, func(subtest *testing.T) {
		// Every process reports through the Bed, so this sends all failures and cleanups to the subtest.
		o.T = subtest
		subtest.Cleanup(func() { o.T = t })
		settings := maps.Clone(o.proxy.Settings)
		subtest.Cleanup(func() {
			o.proxy.Settings = settings
			reloadBySocket(o.Bed, o.proxy)
		})
		run()
	})
}

func (o *operated) tryPsql(command string, extra ...string) (string, error) {
	o.Helper()
	return o.TryRun("psql", "-XA", "-c", command,
		testbed.Conninfo(o.proxy, append([]string{"user=boss", "dbname=walproxy"}, extra...)...))
}

func (o *operated) psql(command string) string {
	o.Helper()
	output, err := o.tryPsql(command)
	o.Must(err)
	return output
}

// reload has the proxy take its Settings.
func (o *operated) reload(settings testbed.Settings) string {
	o.Helper()
	maps.Copy(o.proxy.Settings, settings)
	o.proxy.WriteConfig()
	return o.psql("RELOAD")
}

func (o *operated) awaitMetric(admin testbed.Port, series string, wanted func(float64) bool) {
	o.Helper()
	o.Eventually(series, func() error {
		if value, present := o.Scrape(admin)[series]; !present || !wanted(value) {
			return fmt.Errorf("it is %v; present: %v", value, present)
		}
		return nil
	})
}

func equalTo(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

func moreThan(least float64) func(float64) bool { return func(got float64) bool { return got > least } }

func clientSeries(metric, name, more string) string {
	return fmt.Sprintf(`walproxy_client_%s{application_name=%s,client_addr="127.0.0.1"%s}`,
		metric, strconv.Quote(name), more)
}

func (o *operated) lintMetrics(admin testbed.Port) {
	o.Helper()
	runPromtool(o.Bed, o.ScrapeText(admin), "check", "metrics")
}
