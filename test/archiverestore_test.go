package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestAStandbyOutlivesItsArchivesOutage(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	gateway := bed.Gateway(s3)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	const prefix = "main/%{system_id}"
	proxy := bed.Proxy("proxy", primary, testbed.ArchiveTo(s3, prefix))
	file := bed.WriteFile("restore.yaml", fmt.Sprintf(
		"archive: {s3: {endpoint: 'http://%s', bucket: %s, prefix: '%s', access_key: %s, secret_key: '%s'}}",
		gateway.Addr(), testbed.Bucket, prefix, testbed.User, testbed.Password))
	standby := bed.Standby("standby", primary, testbed.SetAll(testbed.Settings{
		"primary_conninfo":            "",
		"restore_command":             bed.Walproxy() + " restore %f %p --standby --config " + file,
		"wal_retrieve_retry_interval": "100ms",
	}))
	outage := testbed.S3Error(http.StatusForbidden, "AccessDenied")
	gateway.SetFault(outage)
	primary.SQL("insert into t values ('archived')")
	proxy.ArchiveAll(primary)
	bed.Until("the standby to ask again", func() bool { return strings.Count(standby.Log(), "AccessDenied") > 1 })
	gateway.SetFault(nil)
	standby.WaitFor("select count(*) = 1 from t where v = 'archived'")

	own := "s3://archive/main/" + primary.SQL("select system_identifier from pg_control_system()")
	requireArchiveFindings(bed, proxy, "ok archive "+own+" holds", "ok archive "+own+" takes writes")
	report := bed.Run("/bin/sh", "-c", `cd "$0" && "$1" check -c "$2"`, standby.DataDir, bed.Walproxy(), file)
	if !strings.Contains(report, own+" takes writes") {
		t.Errorf("a check of the archive alone says:\n%s", report)
	}

	gateway.SetFault(outage)
	standby.Promote()
}
