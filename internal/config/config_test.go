package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/configfile"
)

const (
	// minimal has five lines, and ends inside its one user.
	minimal = "data_dir: /data\nupstream: {conninfo: host=db password=hunter2}\n" +
		"users:\n  - name: a\n    password: hunter2\n"
	key32 = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="

	verifier = "SCRAM-SHA-256$4096:c2FsdA==$" + key32 + ":" + key32
)

func withUpstream(keys string) string {
	return strings.Replace(minimal, "{conninfo", "{"+keys+", conninfo", 1)
}

func withPassword(password string) string {
	return strings.Replace(minimal, "password: hunter2", "password: "+password, 1)
}

func mustParse(t *testing.T, text string) *Run {
	t.Helper()
	run, err := configfile.Parse[Run]("/etc/run.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return run
}

func TestDefaults(t *testing.T) {
	want := &Run{
		Listen: "127.0.0.1:5433", DataDir: "/data",
		Upstream: Upstream{
			Conninfo: "host=db password=hunter2", ApplicationName: "walproxy", Slot: "walproxy",
			TapMode: "auto", Acknowledge: "confirmed", Compression: "none", OnLostCommits: "follow",
			Timeout: 30 * time.Second,
		},
		Access:  Access{Users: []User{{Name: "a", Password: "hunter2"}}, Limits: Limits{2000, 1024, 30 * time.Second}},
		Buffer:  Buffer{Memory: 64 << 20, KeepSize: 1 << 30, MaxSize: 64 << 30},
		Slots:   Slots{Max: 2000},
		Clients: Clients{time.Minute, 5 * time.Millisecond, 30 * time.Second},
		Archive: Archive{CommandTimeout: 10 * time.Minute},
		Log:     Log{"info", "json"},
	}
	for name, text := range map[string]string{
		"plain":          minimal,
		"Windows":        configfile.ByteOrderMark + strings.ReplaceAll(minimal, "\n", "\r\n"),
		"empty sections": minimal + "tls:\nbuffer: {}\nlog: ~\nlisten:\n",
		"markers":        "---\n" + minimal + "---\n# nothing\n",
		"JSON": "\t" + `{"data_dir":"\/data","log":null,"slots":{"max":2000,"auto_create":false},` +
			`"upstream":{"conninfo":"host=db password=hunter2"},"users":[{"name":"a","password":"hunter2"}]}`,
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestSpellings(t *testing.T) {
	t.Setenv("AMOUNT", "128")
	for _, c := range []struct{ text, key, want string }{
		{minimal + "buffer: {memory: 32 MiB}", "buffer.memory", "32MB"},
		{minimal + "buffer: {memory: 1.5gb}", "buffer.memory", "1536MB"},
		{minimal + "buffer: {memory: 2097152}", "buffer.memory", "2MB"},
		{minimal + "buffer:\n  memory: ${AMOUNT}MB", "buffer.memory", "128MB"},
		{minimal + "buffer: {keep_size: 0}", "buffer.keep_size", "0"},
		{minimal + "buffer: {max_size: 256MB}", "buffer.keep_size", "256MB"},
		{minimal + "buffer: {direct_io: ON}", "buffer.direct_io", "true"},
		{minimal + "clients: {timeout: 2 MIN}", "clients.timeout", "2min"},
		{minimal + "clients: {timeout: 1h30m}", "clients.timeout", "90min"},
		{minimal + "clients: {timeout: 0.5d}", "clients.timeout", "12h"},
		{minimal + "clients: {timeout: off}", "clients.timeout", "0"},
		{minimal + "slots: {max: 010}", "slots.max", "10"},
		{minimal + "slots: {max: 20.0}", "slots.max", "20"},
		{minimal + "log: {level: WARNING}", "log.level", "warn"},
		{minimal + "listen: '*:1'", "listen", ":1"},
		{minimal + "admin: {listen: off}", "admin.listen", ""},
		{minimal + "tls: {cert_file: c.pem, key_file: ../k.pem}", "tls.cert_file", "/etc/c.pem"},
		{
			minimal + "    addresses: [10.1.2.3/8, '::1', '::ffff:1.2.3.4']",
			"users[0].addresses", "10.0.0.0/8, ::1/128, 1.2.3.4/32",
		},
		{minimal + "    addresses: 1.2.3.4, 10.0.0.0/8", "users[0].addresses", "1.2.3.4/32, 10.0.0.0/8"},
		{minimal + "  - &b {name: b, password: x, admin: on}\n  - {<<: *b, name: c}", "users[2].admin", "true"},
		{withUpstream("start_lsn: 1a/ff"), "upstream.start_lsn", "1A/FF"},
		{withUpstream("tap: ':5434'"), "upstream.tap", ":5434"},
	} {
		settings := mustParse(t, c.text).Settings()
		at := slices.IndexFunc(settings, func(s Setting) bool { return s.Key == c.key })
		if got := settings[at].Value; got != c.want {
			t.Errorf("%s = %q, want %q, in:\n%s", c.key, got, c.want, c.text)
		}
	}
}

func TestPasswordsStayAsTyped(t *testing.T) {
	t.Setenv("PASSWORD", "a: #${b}")
	for text, want := range map[string]string{
		"0123": "0123", "1e3": "1e3", "no": "no", "' a '": " a ", "a$$b$c": "a$$b$c", verifier: verifier,
		"${PASSWORD}": "a: #${b}", "$${PASSWORD}": "${PASSWORD}", "${WALPROXY_UNSET:-x}": "x",
	} {
		if got := string(mustParse(t, withPassword(text)).Users[0].Password); got != want {
			t.Errorf("password: %s gives %q", text, got)
		}
	}
}

func TestTapWithPasswordFile(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	write("password", configfile.ByteOrderMark+"hunter2 \r\n")
	tap, err := LoadTap(write("tap.yaml", "wal_dir: pg_wal\nusers: [{name: a, password_file: password}]"))
	if err != nil || tap.Users[0].Password != "hunter2 " ||
		tap.WALDir != filepath.Join(dir, "pg_wal") || tap.Listen != "127.0.0.1:5434" {
		t.Fatalf("got %+v, %v", tap, err)
	}
	moved := *tap
	moved.WALDir = "/other"
	moved.Users = nil
	if keys := KeepRunning(tap, &moved); !slices.Equal(keys, []string{"wal_dir"}) {
		t.Errorf("restart keys: %v", keys)
	}
	for users, want := range map[string]string{
		"[{name: a, password: x}, {name: a, password: x}]": "listed twice",
		"[{name: a, password_file: twice.yaml}]":           "must hold one line",
	} {
		_, err := LoadTap(write("twice.yaml", "wal_dir: w\nusers: "+users))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	run := mustParse(t, minimal)
	encoded, err := json.Marshal(run)
	text := fmt.Sprintf("%v %+v %#v %v %s", run, run, run, run.Settings(), encoded)
	if err != nil || strings.Contains(text, "hunter2") {
		t.Errorf("%v: %s", err, text)
	}
}

func TestRestartKeys(t *testing.T) {
	changed := withUpstream("slot: other, max_outage: 1s") + "  - {name: b, password: x}\n" +
		"buffer: {memory: 2MB, keep_size: 0}\nlog: {level: debug, format: console}\nlimits: {max_logins: 1}"
	want := []string{"upstream.slot", "buffer.memory", "log.format"}
	if got := KeepRunning(mustParse(t, minimal), mustParse(t, changed)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOptionalSection(t *testing.T) {
	type file struct {
		Extra *Slots `yaml:"extra"`
	}
	without, err := configfile.Parse[file]("f", []byte("extra:"))
	if err != nil || without.Extra != nil {
		t.Fatalf("got %+v, %v", without, err)
	}
	with, err := configfile.Parse[file]("f", []byte("extra: {auto_create: on}"))
	if err != nil || *with.Extra != (Slots{AutoCreate: true, Max: 2000}) {
		t.Fatalf("got %+v, %v", with, err)
	}
	if keys := KeepRunning(without, with); !slices.Contains(keys, "extra.auto_create") {
		t.Errorf("restart keys: %v", keys)
	}
}

func TestParseSizeReadsEverySegmentSizeAsPostgreSQLShowsIt(t *testing.T) {
	for text, want := range map[string]Size{"1MB": 1 << 20, "16MB": 16 << 20, "512MB": 512 << 20, "1GB": 1 << 30} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%s: got %d, %v", text, got, err)
		}
	}
}
