//go:build release

package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestReleaseKeepsItsNameThroughAnUpgrade(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.Binary(bed.ReleasedWalproxy()), testbed.SetAll(testbed.Settings{
		"upstream.conninfo":         testbed.Conninfo(primary, "application_name=pasted sslcompression=1"),
		"upstream.application_name": nil,
	}))
	restartAs := func(name string) {
		proxy.Restart()
		waitForStream(primary, name)
	}
	primary.MakeSynchronous("walproxy")
	proxy.SetBinary(bed.Walproxy())
	restartAs("walproxy")
	primary.SQL(testbed.Insert)
	bed.WriteFile(filepath.Join(proxy.DataDir, "cluster"), "damaged")
	restartAs("walproxy")
	primary.SQL(testbed.Insert)
	proxy.WaitForLog("application_name is not used.*earlier release")
	proxy.WaitForLog("sslcompression has no effect")
	requireCheck(bed, proxy.Daemon, nil, "warning +config .*application_name is not used",
		"warning +config .*sslcompression", `ok +commits +"walproxy" is in`)

	t.Log("once the file has named it, the conninfo counts")
	proxy.Settings["upstream.application_name"] = "pasted"
	restartAs("pasted")
	primary.MakeSynchronous("pasted")
	proxy.Settings["upstream.application_name"] = nil
	restartAs("pasted")
	if report := requireCheck(bed, proxy.Daemon, nil); strings.Contains(report, "is not used") {
		t.Errorf("it still warns:\n%s", report)
	}
}
