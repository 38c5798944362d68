package test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/testing/fakepatroni"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// A fakeCluster is real servers under an API that a test controls.
type fakeCluster struct {
	*fakepatroni.API
	bed *testbed.Bed
	url string
}

func newFakeCluster(bed *testbed.Bed, leader *testbed.Postgres, others ...*testbed.Postgres) *fakeCluster {
	f := &fakeCluster{API: new(fakepatroni.API), bed: bed}
	server := httptest.NewServer(f.API)
	bed.Cleanup(func() {
		f.stall(false)
		server.CloseClientConnections()
		server.Close()
	})
	f.url = server.URL
	systemID := leader.SQL("select system_identifier from pg_control_system()")
	f.With(func(s *fakepatroni.State) {
		*s = fakepatroni.State{SystemID: systemID, Version: "4.1.4", Config: section{"loop_wait": 30}}
	})
	f.list(leader, others...)
	return f
}

func (f *fakeCluster) list(leader *testbed.Postgres, others ...*testbed.Postgres) {
	var members []fakepatroni.Member
	for _, server := range append(others, leader) {
		members = append(members, fakepatroni.Member{
			Name: server.Name, Role: "replica", State: "running",
			Host: "127.0.0.1", Port: int(server.Port), APIURL: f.url,
		})
	}
	members[len(others)].Role = "leader"
	f.With(func(s *fakepatroni.State) { s.Members = members })
}

func (f *fakeCluster) stall(stalled bool) { f.With(func(s *fakepatroni.State) { s.Stalled = stalled }) }

// onlySource leaves a proxy no host of its own.
func (f *fakeCluster) onlySource() testbed.Option {
	return testbed.SetAll(testbed.Settings{
		"upstream.conninfo": fmt.Sprintf("user=%s password=%s", testbed.User, testbed.Password),
		"patroni.urls":      []string{f.url},
	})
}

// setting returns a key of the section postgresql, or "".
func (f *fakeCluster) setting(path ...string) (value string) {
	f.With(func(s *fakepatroni.State) {
		value, _ = patroni.Config(s.Config).Get(append([]string{"postgresql"}, path...)...).(string)
	})
	return value
}

// load does for one parameter what a member's Patroni would.
func (f *fakeCluster) load(server *testbed.Postgres, name string) {
	f.bed.Helper()
	value := f.setting("parameters", name)
	f.bed.Run("psql", "-X", "-c", "set walproxy.recipe = ''",
		"-c", fmt.Sprintf("alter system set %s = '%s'", name, value),
		"-c", "select pg_reload_conf()", server.SuperuserConninfo())
}

// waitForRounds waits until a command has logged in to a server so often that it has acted on what it found there.
func waitForRounds(bed *testbed.Bed, server *testbed.Postgres, setting string) {
	bed.Helper()
	asked := func() int { return strings.Count(server.Log(), "replication command: SHOW "+setting) }
	goal := asked() + 3
	bed.Until("a member to be asked again and again", func() bool { return asked() >= goal })
}

func TestHostsFollowPatroniAndOutlastIt(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary", keepWAL)
	added := bed.Standby("added", primary, keepWAL, testbed.Set("synchronous_standby_names", "proxy"))
	api := newFakeCluster(bed, primary)
	api.With(func(s *fakepatroni.State) { s.Members = nil })
	proxy := bed.Proxy("proxy", primary, api.onlySource(), testbed.Stopped(),
		testbed.Set("users", testbed.Users(testbed.Settings{"admin": true, "passthrough": true})))
	proxy.Launch()
	proxy.WaitForLog("no host is known.*lists no server")
	api.list(primary)
	proxy.WaitReady()
	proxy.WaitFor("a vote", isVoting)
	primary.Set("synchronous_standby_names", "proxy")
	primary.SQL("checkpoint") // or the slot would begin before the proxy's WAL
	primary.SQL("select pg_create_physical_replication_slot('barman', true)")
	requireCLI(bed, proxy, "barman", "slot", "import", "barman")

	api.list(primary, added)
	bed.Until("the list to be stored", func() bool {
		return strings.Contains(string(readFile(bed, proxy.DataDir, "patroni-members")), fmt.Sprint(added.Port))
	})
	api.stall(true)
	proxy.Restart()
	primary.SQL(insertRow("before"))
	primary.Kill()
	mustHandOver(bed, added, proxy)
	added.Promote()
	added.SQL(insertRow("after"))
	requireFollowing(bed, added, proxy)
	through := testbed.Conninfo(proxy, "dbname=postgres")
	if port := bed.Run("psql", "-XAtc", "show port", through); port != fmt.Sprint(added.Port) {
		t.Errorf("SQL was passed through to port %s", port)
	}
}

func TestAttachAndDetachWaitForEachMember(t *testing.T) {
	bed := parallelBed(t)
	const stamp, names = "walproxy.recipe", "synchronous_standby_names"
	leader := quickPrimary(bed, "leader")
	slow := bed.Standby("slow", leader, testbed.Set("log_replication_commands", "on"))
	api := newFakeCluster(bed, leader, slow)
	proxy := bed.Proxy("proxy", leader, api.onlySource(), quickAdmin(bed), testbed.Stopped())
	proxy.Settings["group.conninfo"] = testbed.Conninfo(proxy)
	proxy.Start()
	var printed string
	start := func(args ...string) *testbed.Task {
		return bed.Go(args[0], func() (err error) {
			printed, err = proxy.CLI(append([]string{"patroni"}, args...)...)
			return err
		})
	}

	requireFailure(bed, start("attach").Wait(), "different ports")
	api.With(func(s *fakepatroni.State) { s.Version = "3.2.2" })
	requireFailure(bed, start("attach", "--standby", "user=postgres").Wait(), `runs Patroni "3.2.2"`)
	api.With(func(s *fakepatroni.State) {
		s.Version = "3.3.2"
		s.Senders = []string{"proxy"}
	})

	attach := start("attach", "--standby", "user=postgres")
	bed.Until("the hook", func() bool { return api.setting("pre_promote") != "" })
	api.load(leader, stamp)
	waitForRounds(bed, slow, stamp)
	if api.setting("parameters", names) != "" {
		t.Fatal("commits wait for the proxy while a member has no hook")
	}
	api.load(slow, stamp)
	bed.Until("the quorum", func() bool { return api.setting("parameters", names) == "ANY 1 (proxy)" })
	for _, member := range []*testbed.Postgres{leader, slow} {
		api.load(member, names)
		api.load(member, stamp)
	}
	bed.Must(attach.Wait())
	if !strings.Contains(printed, "warning: the hook has a password") || strings.Contains(printed, testbed.Password) {
		t.Errorf("attach printed:\n%s", printed)
	}

	proxy.Kill()
	detach := start("detach")
	bed.Until("the quorum to go", func() bool { return api.setting("parameters", names) == "" })
	api.load(leader, names)
	api.load(leader, stamp)
	waitForRounds(bed, slow, stamp)
	if api.setting("pre_promote") == "" {
		t.Fatal("the hook is gone while a member would still wait for the proxy")
	}
	api.load(slow, stamp)
	bed.Until("the hook to go", func() bool { return api.setting("pre_promote") == "" })
	api.load(leader, stamp)
	api.load(slow, stamp)
	requireFailure(bed, detach.Wait(), `"slow" still has synchronous_standby_names`)
}
