package test

import (
	"maps"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// openEveryKind opens a session of each kind as the guest, named for the state that it gets into.
func openEveryKind(bed *testbed.Bed, primary *testbed.Postgres, proxy *testbed.Proxy) map[string]*testbed.Client {
	bed.Helper()
	open := map[string]*testbed.Client{}
	for state, login := range map[string]string{
		"idle": "", "streaming": "", "backup": "", "passthrough": forSQL, "console": forSQL + " dbname=walproxy",
	} {
		open[state] = bed.Connect(proxy, asGuest, login, "application_name="+state)
	}
	open["idle"].Row("CREATE_REPLICATION_SLOT brief TEMPORARY PHYSICAL")
	open["streaming"].Stream(proxy.CatchUp(primary).Confirmed.LSN).Ping()
	open["passthrough"].Send(&pgproto3.Query{String: "select pg_sleep(3600)"})
	open["backup"].Send(&pgproto3.Query{String: slowBackup(bed)})
	primary.WaitFor("select exists (select from pg_stat_activity where wait_event = 'PgSleep')")
	primary.WaitFor("select exists (select from pg_stat_progress_basebackup)")
	proxy.WaitFor("the stream", func(s testbed.Status) bool { return len(s.Clients) == 1 })
	return open
}

func TestEverySessionIsListedAndCanBeEnded(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, withGuest(primary, ""))
	reload := func(guestsRights ...string) {
		users := testbed.Users(testbed.Settings{"admin": true})
		if guestsRights != nil {
			guest := testbed.Settings{"name": "guest", "password": guestPassword}
			for _, right := range guestsRights {
				guest[right] = true
			}
			users = append(users, guest)
		}
		proxy.Settings["users"] = users
		reloadBySocket(bed, proxy)
	}
	requireListed := func(states ...string) {
		t.Helper()
		got, want := map[string]string{}, map[string]string{}
		for _, row := range consoleRows(bed, proxy, "SHOW CLIENTS") {
			if row["user"] == "guest" {
				got[row["application_name"]] = row["state"]
			}
		}
		for _, state := range states {
			want[state] = state
		}
		if !maps.Equal(got, want) {
			t.Fatalf("SHOW CLIENTS has %v, want %v", got, want)
		}
	}
	requireNothingLeft := func(open map[string]*testbed.Client) {
		t.Helper()
		requireListed()
		if slots := proxy.Status().Slots; len(slots) != 0 {
			t.Errorf("the slots %+v are left", slots)
		}
		for state, client := range open {
			if reply := client.ReadReply(); !reply.Closed {
				t.Errorf("%s got %s", state, reply)
			}
		}
		primary.WaitFor("select not exists (select from pg_stat_activity " +
			"where usename = 'guest' or application_name = 'walproxy backup')")
	}

	reload("admin", "passthrough")
	open := openEveryKind(bed, primary, proxy)
	requireListed("idle", "streaming", "backup", "passthrough", "console")
	for state, client := range open {
		rows := consoleRows(bed, proxy, "DISCONNECT "+state)
		if len(rows) != 1 || rows[0]["id"] != strconv.Itoa(int(client.PID)) {
			t.Errorf("DISCONNECT %s returned %v", state, rows)
		}
	}
	requireError(bed, open["idle"].ReadReply().Error, "57P01", "administrator command")
	requireNothingLeft(open)
	namesake := bed.Connect(proxy, asGuest, forSQL, "dbname=walproxy", "application_name=me")
	requireError(bed, namesake.Ask("DISCONNECT me").Error, "42704", "no client has")
	if reply := namesake.Ask("DISCONNECT %d", namesake.PID); !reply.Closed {
		t.Errorf("a console that ended itself got %s", reply)
	}

	open = openEveryKind(bed, primary, proxy)
	reload("passthrough", "merge_views")
	requireListed("idle", "streaming", "backup", "passthrough")
	requireError(bed, open["console"].ReadReply().Error, "42501", "no longer an admin")
	open["merged"] = bed.Connect(proxy, asGuest, forSQL, "application_name=merged")
	reload("passthrough")
	requireListed("idle", "streaming", "backup", "passthrough")
	reload("admin")
	requireListed("idle", "streaming", "backup")
	reload()
	requireError(bed, open["streaming"].ReadReply().Error, "57P01", "no longer in the configuration")
	requireNothingLeft(open)
}
