package patroni

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/testing/fakepatroni"
)

var three = recipe{
	proxies: []Proxy{{"p1", "p1"}, {"p2", "p2"}, {"p3", "p3"}},
	hook: hook{
		program: "/usr/bin/walproxy",
		proxies: []connstring.Conninfo{"host=p1 password=hunter2"},
		standby: "user=postgres",
	},
}

func parse(t *testing.T, text string) (c Config) {
	t.Helper()
	if err := convert(json.RawMessage(text), &c); err != nil {
		t.Fatal(err)
	}
	return c
}

// take sends each step's patch through JSON and Patroni's way of merging.
func take(t *testing.T, c Config, steps ...func(*draft) error) Config {
	t.Helper()
	for _, step := range steps {
		d, err := newDraft(c)
		if err == nil {
			err = step(d)
		}
		if err != nil {
			t.Fatal(err)
		}
		c = patched(t, c, string(asJSON(difference(c, d.config))))
	}
	return c
}

func patched(t *testing.T, c Config, patch string) Config {
	t.Helper()
	c = parse(t, string(asJSON(c)))
	fakepatroni.Merge(c, parse(t, patch))
	return c
}

func attached(t *testing.T, c Config) Config { return take(t, c, three.addHook, three.addQuorum) }

func detached(t *testing.T, c Config) Config { return take(t, c, removeQuorum, removeHook) }

func parameters(pairs string) string { return `{"postgresql": {"parameters": {` + pairs + `}}}` }

func requireEqual(t *testing.T, what string, got, want Config) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n%s\nwant\n%s", what, asJSON(got), asJSON(want))
	}
}

func TestDetachRestoresWhatWasThere(t *testing.T) {
	for _, text := range []string{
		`{"ttl": 30}`,
		`{"slots": {}, "postgresql": {"parameters": {}}, "synchronous_mode": false}`,
		`{"slots": {"p1": null, "cdc": {"plugin": "pgoutput"}}, "maximum_lag_on_failover": 0}`,
		`{"postgresql": {"use_pg_rewind": false, "pre_promote": ""}, "maximum_lag_on_failover": 9007199254740993}`,
		parameters(`"synchronous_standby_names": "ANY 1 (db2, db3)", "wal_keep_size": 128`),
		parameters(`"synchronous_standby_names": "*", "max_slot_wal_keep_size": -1, "wal_keep_size": "8GB"`),
	} {
		original := parse(t, text)
		whole := attached(t, original)
		if v := Inspect(whole, three.proxies); !v.Attached || len(v.Drift) > 0 {
			t.Errorf("%s: just attached, and %+v", text, v)
		}
		requireEqual(t, "attached twice", attached(t, whole), whole)
		requireEqual(t, "detached", detached(t, whole), original)
		requireEqual(t, "detached halfway through attach", detached(t, take(t, original, three.addHook)), original)
		requireEqual(t, "attached halfway through detach",
			detached(t, attached(t, take(t, whole, removeQuorum))), original)
	}
}

func TestTheHookComesFirstAndGoesLast(t *testing.T) {
	original := parse(t, `{"maximum_lag_on_failover": 1048576}`)
	whole := attached(t, original)
	for _, half := range []Config{take(t, original, three.addHook), take(t, whole, removeQuorum)} {
		if !half.hasHandover() || half.at(namesKey) != nil || half.allowsAnyLag() {
			t.Errorf("halfway: %s", asJSON(half))
		}
		if half.text(stampKey) == "" || half.text(stampKey) == whole.text(stampKey) {
			t.Errorf("no stamp tells the members that have loaded %s", asJSON(half))
		}
	}
}

func TestAttachLowersNoSetting(t *testing.T) {
	for _, pair := range []string{`"wal_keep_size": "8GB"`, `"wal_keep_size": 2048`, `"wal_keep_segments": 200`} {
		original := parse(t, parameters(pair))
		if got := attached(t, original).at(walKeepKey); got != original.at(walKeepKey) {
			t.Errorf("%s: wal_keep_size became %v", pair, got)
		}
	}
}

func TestDetachLeavesNothingThatNeedsAProxy(t *testing.T) {
	whole := attached(t, Config{})
	for name, c := range map[string]Config{
		"a quorum kept by hand": attached(t, parse(t, parameters(`"synchronous_standby_names": "ANY 2 (p3,p2,p1)"`))),
		"the same hook by hand": attached(t, Config{"postgresql": map[string]any{"pre_promote": three.hook.command()}}),
		"an edited quorum":      patched(t, whole, parameters(`"synchronous_standby_names": "ANY 1 (p1, db2)"`)),
		"an edited hook": patched(t, whole,
			`{"postgresql": {"pre_promote": "/usr/bin/walproxy handover --timeout 9s --standby x"}}`),
	} {
		if after := detached(t, c); after.at(namesKey) != nil || after.at(hookKey) != nil {
			t.Errorf("%s: detach leaves %s", name, asJSON(after))
		}
	}
}

func TestDetachKeepsLaterEdits(t *testing.T) {
	const edits = `{"slots": {"barman": {}}, "maximum_lag_on_failover": 5,
		"postgresql": {"pre_promote": "/opt/fence", "parameters": {"synchronous_standby_names": "db2"}}}`
	requireEqual(t, "detached", detached(t, patched(t, attached(t, Config{}), edits)), parse(t, edits))
}

func TestAttachFollowsAChangeOfTheGroup(t *testing.T) {
	other := three
	other.proxies = []Proxy{{"p1", "p1"}, {"p2", "p2"}, {`any "4"`, "p4"}}
	other.hook.proxies = []connstring.Conninfo{"host=p4"}
	c := take(t, attached(t, Config{}), other.addHook, other.addQuorum)
	if c.text(namesKey) != `ANY 2 (p1, p2, "any ""4""")` || c.text(hookKey) != other.hook.command() ||
		c.keepsSlot("p3") || !c.keepsSlot("p4") {
		t.Errorf("got %s", asJSON(c))
	}
	requireEqual(t, "detached", detached(t, c), Config{})
}

func TestWhatAttachRefuses(t *testing.T) {
	for text, reason := range map[string]string{
		`{"synchronous_mode": true}`:                        "synchronous_mode is on",
		`{"synchronous_mode": "on"}`:                        "synchronous_mode is on",
		`{"synchronous_mode": "quorum"}`:                    "synchronous_mode is on",
		`{"standby_cluster": {"host": "a"}}`:                "standby cluster",
		`{"postgresql": {"use_slots": false}}`:              "use_slots",
		`{"postgresql": {"pre_promote": "/opt/fence"}}`:     "a hook of your own",
		`{"slots": {"p2": {"database": "a", "plugin": 1}}}`: "logical",
	} {
		for _, before := range []Config{{}, attached(t, Config{})} {
			d, _ := newDraft(patched(t, before, text))
			if err := three.addHook(d); err == nil || !strings.Contains(err.Error(), reason) || d.isEdited() {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
}

func TestDriftIsNamedAndMended(t *testing.T) {
	whole := attached(t, Config{})
	for patch, want := range map[string]Finding{
		`{"postgresql": {"pre_promote": null}}`:                      {true, "hook is gone"},
		`{"postgresql": {"pre_promote": "/opt/fence hunter2"}}`:      {true, "hook was replaced"},
		`{"postgresql": {"pre_promote": "w handover --standby x"}}`:  {false, "hook was edited"},
		parameters(`"synchronous_standby_names": null`):              {true, "do not wait"},
		parameters(`"synchronous_standby_names": "*"`):               {true, "do not wait"},
		parameters(`"synchronous_standby_names": "ANY 1 (p1, db2)"`): {true, "attach set"},
		parameters(`"synchronous_standby_names": "ANY 2 (p1, p2)"`):  {false, "attach set"},
		parameters(`"synchronous_commit": false`):                    {true, "synchronous_commit"},
		parameters(`"wal_keep_size": "16MB"`):                        {false, "wal_keep_size"},
		`{"maximum_lag_on_failover": 1048576}`:                       {false, "maximum_lag_on_failover"},
		`{"slots": {"p2": null}}`:                                    {false, `lack "p2"`},
		`{"synchronous_mode": true}`:                                 {true, "turned on after attach"},
		`{"walproxy": null}`:                                         {false, "not attached"},
		`{"walproxy": null, "synchronous_mode": true}`:               {false, "Patroni owns"},
		`{"walproxy": "mine"}`:                                       {false, "not as attach wrote it"},
	} {
		drifted := patched(t, whole, patch)
		drift := Inspect(drifted, nil).Drift
		if len(drift) != 1 || drift[0].Unsafe != want.Unsafe || !strings.Contains(drift[0].Text, want.Text) ||
			strings.Contains(drift[0].Text, "hunter2") {
			t.Errorf("%s: got %+v, want %+v", patch, drift, want)
			continue
		}
		if strings.HasSuffix(drift[0].Text, attachAgain) {
			mended := attached(t, drifted)
			if left := Inspect(mended, nil).Drift; len(left) > 0 {
				t.Errorf("%s: attach leaves %+v", patch, left)
			}
			requireEqual(t, "mended and detached", detached(t, mended), Config{})
		}
	}
	if drift := Inspect(whole, []Proxy{{"p4", "p4"}}).Drift; len(drift) != 1 {
		t.Errorf("a new proxy: got %+v", drift)
	}
}

func TestWhichVersionsEraseTheSetting(t *testing.T) {
	for version, want := range map[string]bool{
		"3.0.2": false, "3.1.1": false, "3.1.2": true, "3.2.2": true, "3.3.1": true, "3.3.2": false, "3.3.10": false,
		"4.1.4": false,
	} {
		if erasesNames(version) != want {
			t.Errorf("%s: want %t", version, want)
		}
	}
}

func TestQuotedWordsComeBackWhole(t *testing.T) {
	words := []string{"/usr/bin/walproxy", "", "a b", `password='it\'s'`, `"$HOME" \ ` + "`id`", "a\nb", "#;*~"}
	script := `printf '%s\0'`
	for _, word := range words {
		script += " " + quoteWord(word)
	}
	printed, err := exec.Command("sh", "-c", script).Output()
	if got := strings.Split(string(printed), "\x00"); err != nil || !slices.Equal(got[:len(got)-1], words) {
		t.Errorf("%s gives %q, %v", script, got, err)
	}
}

func TestAPasswordFileKeepsThePasswordOutOfTheHook(t *testing.T) {
	for _, conninfo := range []connstring.Conninfo{
		"user=a password=hunter2 passfile=/etc/pgpass", "postgresql://a:hunter2@p1?passfile=/etc/pgpass",
	} {
		got, err := forMembers(conninfo)
		if err != nil || strings.Contains(string(got), "hunter2") || got.Value("passfile") != "/etc/pgpass" {
			t.Errorf("%s becomes %s, %v", conninfo, got, err)
		}
	}
	if _, err := forMembers("passfile=pgpass"); err == nil {
		t.Error("a relative path is accepted, and means nothing on a member")
	}
	if shown := three.hook.redacted(); strings.Contains(shown, "hunter2") {
		t.Errorf("the hook is shown as %s", shown)
	}
}
