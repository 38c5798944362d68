package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestOperateWhileAStandbyStreams(t *testing.T) {
	bed := parallelBed(t)
	o := &operated{Bed: bed, tapAdmin: bed.ReservePort()}
	o.primary = bed.Primary("primary", smallSegments, keepWAL, testbed.On(bed.Disk("slow", 5*time.Millisecond)))
	o.tap = bed.Tap("tap", o.primary, testbed.Set("admin.listen", o.tapAdmin.Addr()))
	o.proxy = bed.Proxy("proxy", o.primary, testbed.WithTap(o.tap), testbed.SetAll(testbed.Settings{
		"users":           operatorUsers(testbed.Password),
		"archive.command": "test -f %p",
	}))
	requireCLI(bed, o.proxy, "slot standby keeps WAL from 0/", "slot", "create", "standby")
	o.standby = bed.Standby("standby", o.proxy, testbed.Set("primary_slot_name", "standby"),
		testbed.Set("hot_standby_feedback", "on"))
	o.primary.MakeSynchronous("proxy")
	o.standby.CatchUp(o.primary)
	const receiver = "select pid from pg_stat_wal_receiver where status = 'streaming'"
	o.standby.WaitFor("select exists (" + receiver + ")")
	first := o.standby.SQL(receiver)

	o.scenario(t, "SeeTheStandbyEverywhere", o.seeTheStandbyEverywhere)
	o.scenario(t, "SeeLag", o.seeLag)
	o.scenario(t, "CheckMonitoringFiles", o.checkMonitoringFiles)
	o.scenario(t, "CheckMonitoringDocs", o.checkMonitoringDocs)
	o.scenario(t, "DisconnectAwkwardClients", o.disconnectAwkwardClients)
	o.scenario(t, "RefuseAPlainUser", o.refuseAPlainUser)
	o.scenario(t, "ReloadTheQuorum", o.reloadTheQuorum)
	o.scenario(t, "ReloadCertificatesAndLimits", o.reloadCertificatesAndLimits)
	o.scenario(t, "ReloadAPassword", o.reloadAPassword)
	o.scenario(t, "DemoteAnAdmin", o.demoteAnAdmin)
	o.scenario(t, "SurviveBrokenReloads", o.surviveBrokenReloads)
	o.scenario(t, "ReloadTheTap", o.reloadTheTap)

	o.primary.SQL(testbed.Insert)
	requireSameData(bed, o.primary, o.standby)
	if last := o.standby.SQL(receiver); last != first {
		t.Errorf("the standby was disconnected: its walreceiver was %s, and is %s", first, last)
	}
	if strings.Contains(o.proxy.Log()+o.tap.Log(), testbed.Password) {
		t.Error("a password is in a log")
	}
}

func (o *operated) seeTheStandbyEverywhere() {
	o.awaitMetric(o.proxy.Admin, clientSeries("streams", "standby", ""), equalTo(1))
	o.awaitMetric(o.proxy.Admin, `walproxy_slot_holds_vacuum{slot="standby"}`, equalTo(1))
	o.awaitMetric(o.proxy.Admin, `walproxy_position_bytes{position="acknowledged"}`,
		moreThan(float64(o.primary.Barrier()-1)))
	o.awaitMetric(o.tapAdmin, "walproxy_tap_clients", equalTo(1))

	table := requireCLI(o.Bed, o.proxy, `^\d+ +standby +127.0.0.1:\d+ +streaming +async +standby +0/`, "status")
	requireMatch(o.Bed, table, `^upstream +streaming .* from `+o.primary.Addr()+`, slot proxy$`)
	requireMatch(o.Bed, table, `^standby +active +0/`)
	var doc testbed.Status
	admin := testbed.Conninfo(o.proxy, "user=boss")
	o.Must(json.Unmarshal([]byte(o.Run(o.Walproxy(), "status", "--json", "--proxy", admin)), &doc))
	if doc.Client("standby").Replay.LSN == 0 {
		o.Errorf("status --json lacks the standby: %+v", doc)
	}
	watch := o.Spawn("watch", []string{
		o.Walproxy(), "status", "--watch", "--interval=20ms", "--config", o.proxy.ConfigPath,
	})
	watch.WaitForLog(`(?s)FLUSH LAG.*FLUSH LAG`)
	watch.Stop()

	requireMatch(o.Bed, o.psql("show clients;"),
		`^\d+\|standby\|replicator\|127.0.0.1:\d+\|f\|[^|]+\|streaming\|f\|f\|standby\|1\|0/`)
	requireMatch(o.Bed, o.psql("SHOW SLOTS"), `^standby\|t\|f\|f\|0/\w+\|\d+\|\d+\|\|\|$`)
	requireMatch(o.Bed, o.psql("SHOW UPSTREAM"), `^streaming\|`+o.primary.Addr()+`\|proxy\|`)
	requireMatch(o.Bed, o.psql("SHOW IO"), `^writer\|fsync\|file\|[1-9]`)
	settings := o.psql("SHOW CONFIG")
	requireMatch(o.Bed, settings, `^buffer.keep_size\|1GB\|1GB\|t\|f$`)
	if strings.Contains(settings, testbed.Password) {
		o.Errorf("SHOW CONFIG shows a password")
	}
	requireMatch(o.Bed, o.Run("psql", "-XA", "-h", o.proxy.DataDir, "-p", "5432", "-c", "SHOW HELP"),
		`^DISCONNECT client\|`)
}

// seeLag pauses replay. The lag in seconds must then grow, though no more WAL comes.
func (o *operated) seeLag() {
	const replay, flush = `,stage="replay"`, `,stage="flush"`
	o.standby.SQL("select pg_wal_replay_pause()")
	o.standby.WaitFor("select pg_get_wal_replay_pause_state() = 'paused'")
	paused := time.Now()
	o.Cleanup(func() { o.standby.SQL("select pg_wal_replay_resume()") })
	o.primary.WriteWAL(1)
	o.awaitMetric(o.proxy.Admin, clientSeries("lag_bytes", "standby", replay), moreThan(mb))
	o.awaitMetric(o.proxy.Admin, clientSeries("lag_seconds", "standby", flush), equalTo(0))
	o.awaitMetric(o.proxy.Admin, clientSeries("lag_seconds", "standby", replay), moreThan(time.Since(paused).Seconds()))
	requireCLI(o.Bed, o.proxy, `standby .* 1(\.\d)?MB, [\d.]+m?s$`, "status")
	o.standby.SQL("select pg_wal_replay_resume()")
	o.awaitMetric(o.proxy.Admin, clientSeries("lag_seconds", "standby", replay), equalTo(0))
}

func (o *operated) disconnectAwkwardClients() {
	// As the proxy shows it. Both clients have it, and one has reported less than the other.
	const given, shown = `application_name='a"} 1\\ é\''`, `a"} 1\ \xc3\xa9'`
	behind := o.proxy.CatchUp(o.primary).Confirmed.LSN
	ahead := o.primary.WriteWAL(1)
	clients := []*testbed.Client{o.Connect(o.proxy, given), o.Connect(o.proxy, given), o.Connect(o.proxy, given)}
	for i, client := range clients {
		stream := client.Stream(behind)
		stream.ReadTo(ahead)
		if i == 1 {
			stream.Report(behind)
		} else {
			stream.Report(ahead)
		}
	}
	o.awaitMetric(o.proxy.Admin, clientSeries("streams", shown, ""), equalTo(3))
	o.awaitMetric(o.proxy.Admin, clientSeries("lag_bytes", shown, `,stage="flush"`), moreThan(mb))
	o.lintMetrics(o.proxy.Admin)

	requireMatch(o.Bed, o.psql(fmt.Sprint("DISCONNECT ", clients[0].PID)), `^\(1 row\)`)
	requireMatch(o.Bed, o.psql("DISCONNECT '"+strings.ReplaceAll(shown, "'", "''")+"'"), `^\(2 rows\)`)
	if left := o.proxy.Status().Clients; len(left) != 1 {
		o.Errorf("after DISCONNECT, these stream: %+v", left)
	}
	for command, complaint := range map[string]string{
		"DISCONNECT nobody":              "no client has",
		"DISCONNECT":                     "usage: DISCONNECT client",
		"SHOW CLIENT":                    "SHOW HELP lists",
		"DROP SLOT standby":              "is active",
		"IMPORT SLOT s 0/0 4294967296 0": "not a transaction id",
	} {
		_, err := o.tryPsql(command)
		requireFailure(o.Bed, err, complaint)
	}
}

func (o *operated) refuseAPlainUser() {
	_, err := o.tryPsql("SHOW CLIENTS", "user="+testbed.User)
	requireFailure(o.Bed, err, "permission denied for the console")
	_, err = o.TryRun(o.Walproxy(), "slot", "create", "mine", "--proxy", testbed.Conninfo(o.proxy))
	requireFailure(o.Bed, err, "permission denied for the console")
	_, err = o.tryPsql("select 1", "user="+testbed.User, "dbname=postgres")
	requireFailure(o.Bed, err, "FATAL: .*passthrough")
	for _, command := range []string{"RELOAD", "select 1"} {
		_, err := o.tryPsql(command, "user="+testbed.User, "replication=true")
		requireFailure(o.Bed, err, `ERROR: .*"`+command+`" is not a replication command`)
	}
}

func (o *operated) reloadTheQuorum() {
	o.reload(testbed.Settings{"synchronous_standby_names": "ANY 2 (standby, absent)"})
	commit := startBlockedCommit(o.Bed, o.primary)
	o.awaitMetric(o.proxy.Admin, "walproxy_quorum_met", equalTo(0))
	requireCLI(o.Bed, o.proxy, `\APROBLEM +commits wait`, "status")
	if commit.Done() {
		o.Fatalf("a commit returned without its quorum")
	}
	o.reload(testbed.Settings{"synchronous_standby_names": "ANY 1 (standby, absent)"})
	o.Must(commit.Wait())
	o.primary.SQL("set synchronous_commit = remote_apply; " + testbed.Insert)
	o.reload(testbed.Settings{"synchronous_standby_names": nil})
}

func (o *operated) reloadCertificatesAndLimits() {
	for _, name := range []string{"old", "new"} {
		authority := o.Authority(name)
		certificate := authority.Issue("server") // the same files both times, as a renewal writes them
		o.reload(testbed.Settings{"tls.cert_file": certificate.CertFile, "tls.key_file": certificate.KeyFile})
		_, err := o.tryPsql("SHOW HELP", "sslmode=verify-full", "sslrootcert="+authority.CertFile)
		o.Must(err)
	}

	o.reload(testbed.Settings{"limits.max_connections": 1})
	_, err := o.TryConnect(o.proxy)
	requireError(o.Bed, err, "53300", "max_connections is 1")
	o.awaitMetric(o.proxy.Admin, "walproxy_logins_refused_total", moreThan(0))
	delete(o.proxy.Settings, "limits.max_connections")
	reloadBySocket(o.Bed, o.proxy)
}

func (o *operated) reloadAPassword() {
	changed := testbed.Password + "2"
	maps.Copy(o.proxy.Settings, testbed.Settings{
		"users":            operatorUsers(changed),
		"upstream.slot":    "other",
		"buffer.keep_size": "2GB",
	})
	o.proxy.Reload()
	o.proxy.WaitForLog(`need a restart","keys":\["upstream.slot"\]`)
	_, err := o.tryPsql("SHOW HELP")
	requireFailure(o.Bed, err, "password authentication failed")
	settings, err := o.tryPsql("SHOW CONFIG", "password="+changed)
	o.Must(err)
	requireMatch(o.Bed, settings, `^upstream.slot\|proxy\|walproxy\|f\|t$`)
	requireMatch(o.Bed, settings, `^buffer.keep_size\|2GB\|`)
	o.awaitMetric(o.proxy.Admin, "walproxy_restart_pending", equalTo(1))

	o.proxy.Settings["users"] = operatorUsers(testbed.Password)
	o.proxy.WriteConfig()
	keys, err := o.tryPsql("RELOAD", "password="+changed)
	o.Must(err)
	requireMatch(o.Bed, keys, `^upstream.slot$`)
	requireMatch(o.Bed, o.reload(testbed.Settings{"upstream.slot": "proxy"}), `^\(0 rows\)`)
	o.awaitMetric(o.proxy.Admin, "walproxy_restart_pending", equalTo(0))
}

func (o *operated) demoteAnAdmin() {
	open := o.Connect(o.proxy, "user=boss", "dbname=walproxy", "replication=false")
	o.reload(testbed.Settings{"users": append(testbed.Users(), testbed.Users(testbed.Settings{"name": "boss"})...)})
	requireError(o.Bed, open.Ask("SHOW CONFIG").Error, "42501", "no longer an admin")
	o.proxy.Settings["users"] = operatorUsers(testbed.Password)
	reloadBySocket(o.Bed, o.proxy)
}

// surviveBrokenReloads pairs each mistake with a new password, which must not take effect.
func (o *operated) surviveBrokenReloads() {
	certificate := o.Authority("broken").Issue("reloaded") // a key file is read only along with a certificate
	o.reload(testbed.Settings{"tls.cert_file": certificate.CertFile, "tls.key_file": certificate.KeyFile})
	good := maps.Clone(o.proxy.Settings)
	for key, complaint := range map[string]string{
		"buffer.keepsize":           "did you mean keep_size",
		"synchronous_standby_names": "synchronous_standby_names",
		"tls.key_file":              "no such file",
	} {
		maps.Copy(o.proxy.Settings, testbed.Settings{"users": operatorUsers("unused"), key: "ANY 1 ("})
		o.proxy.Reload()
		o.proxy.WaitForLog(`nothing has changed.*` + complaint)
		_, err := o.tryPsql("RELOAD")
		requireFailure(o.Bed, err, complaint)
		requireCLI(o.Bed, o.proxy, `^PROBLEM +the last reload failed.*`+complaint, "status")
		o.proxy.Settings = maps.Clone(good)
	}
	o.awaitMetric(o.proxy.Admin, "walproxy_reload_failed", equalTo(1))

	reloads := strings.Count(o.proxy.Log(), "reloaded the configuration")
	o.reload(testbed.Settings{"log.level": "error"})
	o.awaitMetric(o.proxy.Admin, "walproxy_reload_failed", equalTo(0))
	if strings.Count(o.proxy.Log(), "reloaded the configuration") != reloads {
		o.Errorf("the proxy still logs information at level error")
	}
}

func (o *operated) reloadTheTap() {
	o.WriteFile(o.tap.ConfigPath, "users: [")
	o.tap.Signal(syscall.SIGHUP)
	o.awaitMetric(o.tapAdmin, "walproxy_reload_failed", equalTo(1))
	o.Connect(o.tap).Close()

	maps.Copy(o.tap.Settings, testbed.Settings{
		"users":   testbed.Users(testbed.Settings{"password": "changed"}),
		"wal_dir": o.Dir,
	})
	o.tap.Reload()
	o.tap.WaitForLog(`need a restart","keys":\["wal_dir"\]`)
	_, err := o.TryConnect(o.tap)
	requireError(o.Bed, err, "28P01", "")
	o.Connect(o.tap, "password=changed").Row("IDENTIFY_SYSTEM")
	o.awaitMetric(o.tapAdmin, "walproxy_tap_clients", equalTo(1))
}
