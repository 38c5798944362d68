package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/configfile"
)

func TestErrorsNameThePlaceAndNoSecret(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	conninfo := func(text string) string { return "data_dir: /d\nupstream:\n  conninfo: " + text }
	s3 := func(keys string) string { return minimal + "archive:\n  s3: {" + keys + "}" }
	const bucket = "endpoint: 'http://127.0.0.1', bucket: wal, "
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for _, c := range []struct{ text, want string }{
		{"# nothing", "line 1: the file is empty"},
		{"data_dir: /d", "line 1: upstream.conninfo: is required"},
		{"```yaml\n" + minimal + "```", "line 1: a Markdown fence"},
		{"// note\n{\"listen\":1}", "line 1: comments start with #"},
		{minimal + "listen:\u00a0a:1\nlog:", "line 6: a no-break space"},
		{"hunter2", `line 1: expected "key: value"`},
		{conninfo("host=db") + "\nusers: []", "line 4: users: is required"},
		{conninfo("host=db") + "\nusers: {name: a}", "line 4: users: expected a list"},
		{
			conninfo("host=db") + "\n    hunter2",
			"line 3: upstream.conninfo: not a valid connection string: expected keyword=value",
		},
		{conninfo("password='hunter2"), "a quoted value is not closed"},
		{conninfo("postgres://a:hunter2%zz@db/"), "line 3: upstream.conninfo: not a valid connection string"},
		{conninfo("postgres://a:hunter2/x@db/"), "line 3: upstream.conninfo: not a valid connection string"},
		{conninfo("port=hunter2"), "a port is invalid"},
		{conninfo("host=db sslmode=hunter2"), "sslmode is invalid"},
		{minimal + "buffer:\n  keepsize: 1GB", "line 7: buffer.keepsize: unknown key; did you mean keep_size?"},
		{minimal + "keep_size: 1GB", "did you mean keep_size, indented under buffer?"},
		{minimal + "Listen: :1", "did you mean listen?"},
		{minimal + "log: {zebra: 1}", "the keys here are level, format"},
		{minimal + "data_dir: /b", "line 6: data_dir: duplicate key; it is already set on line 1"},
		{minimal + "---\nlisten: :1", "line 6: a second YAML document"},
		{minimal + "log:\n\tlevel: info", "line 7: indented with a tab"},
		{minimal + "# caf\xe9\n", "line 6: not UTF-8"},
		{minimal + "listen: 5433", `line 6: listen: "5433" is not host:port`},
		{minimal + "listen: [a]", "listen: expected a single value"},
		{minimal + "log: {level: loud}", `"loud" is not one of debug, info, warn, error`},
		{minimal + "buffer: {memory: 512kB}", "the least is 1MB"},
		{minimal + "buffer: {memory: -1MB}", "is not a size"},
		{minimal + "buffer: {keep_size: 1024}", "needs a unit"},
		{minimal + "buffer: {max_size: 99999999TB}", "too large"},
		{minimal + "buffer: {keep_size: 2GB, max_size: 1GB}", "buffer.keep_size: 2GB is more than"},
		{minimal + "clients: {timeout: 60}", "needs a unit"},
		{minimal + "clients: {timeout: -1s}", "is not a duration"},
		{minimal + "limits: {max_logins: 0}", "the least is 1"},
		{minimal + "synchronous_standby_names: ANY 2 (a", "line 6: synchronous_standby_names: at character 9"},
		{minimal + "archive: {command: ' '}", "archive.command: is blank"},
		{minimal + "archive: {s3: {bucket: wal}}", "archive.s3.endpoint: is required"},
		{s3("endpoint: 'https://key:hunter2@127.0.0.1', bucket: wal"), "archive.s3.endpoint: expected https://HOST"},
		{s3("endpoint: 'http://127.0.0.1/wal', bucket: wal"), "archive.s3.endpoint: expected https://HOST"},
		{s3("endpoint: '127.0.0.1:9000', bucket: wal"), "archive.s3.endpoint: expected https://HOST"},
		{s3("endpoint: 'http://127.0.0.1', bucket: 's3://wal'"), "archive.s3.bucket: expected a bucket's bare name"},
		{s3(bucket + "prefix: a/../b"), "archive.s3.prefix: expected a path"},
		{s3(bucket + "secret_key: hunter2"), "go together"},
		{s3(bucket + "access_key: a, secret_key: hunter2, instance_role: on"), "not both"},
		{s3(bucket + "uploads: 65"), "the most is 64"},
		{s3(bucket) + "\n  command: upload --token hunter2", "archive.command: give either"},
		{minimal + "tls: {required: on}", "line 6: tls.cert_file: is required"},
		{minimal + "tls: {cert_file: c}", "tls.key_file: is required"},
		{minimal + "tls: {key_file: -----BEGIN hunter2}", "not its contents"},
		{minimal + "    require_tls: on", "line 4: users[0]: require_tls needs"},
		{minimal + "    require_cert: on", "require_cert needs"},
		{minimal + "    addresses:\n    - 10.0.0.0/33", "line 7: users[0].addresses[0]:"},
		{minimal + "    addresses: ''", "is not an IP address"},
		{minimal + "    admin: ${SECRET}", "users[0].admin: the value is not one of"},
		{minimal + "    admin: on\n      hunter2", "users[0].admin: the value is not one of"},
		{minimal + "    password_file: p", "not both"},
		{minimal + "  - {name: a, password: x}", `line 6: users[1]: user "a" is listed twice`},
		{minimal + "  - {name: b}", "line 6: users[1].password: every user needs"},
		{minimal + "  - {name: b, require_tls: on}", "every user needs"},
		{minimal + "  - {name: b, require_cert: on}", "require_cert needs tls.client_ca_file"},
		{minimal + "  - {name: b, require_cert: on, password: '${WALPROXY_UNSET:-}'}", "users[1].password: is empty"},
		{minimal + "  - {name: b, require_cert: on, password_file: ''}", "users[1].password_file: is empty"},
		{minimal + "  - name: b\n    require_cert: on\n    password:", "line 8: users[1].password: is empty"},
		{minimal + "  - {name: b, require_cert: on, password_file: null}", "users[1].password_file: is empty"},
		{minimal + "  - {name: b, require_cert: on, passthrough: on}", "users[1].passthrough: needs a password"},
		{minimal + "  - {name: b, password:hunter2}", "line 6: users[1]: unknown key"},
		{minimal + "  - {name: b, password: x,hunter2}", "line 6: users[1]: unknown key"},
		{withPassword("*hunter2"), "line 5: alias to an unknown anchor"},
		{withPassword("!hunter2 x"), "quote a value that starts with !"},
		{withPassword("@hunter2"), "line 5: invalid YAML"},
		{
			withPassword("${WALPROXY_UNSET}"),
			"line 5: users[0].password: environment variable WALPROXY_UNSET is not set",
		},
		{withPassword("a${hunter2}"), "not set"},
		{withPassword("${hunter2"), "write $${"},
		{withPassword("SCRAM-SHA-256$hunter2"), "malformed SCRAM verifier"},
		{withPassword("md5" + strings.Repeat("0", 32)), "MD5"},
		{withPassword(verifier) + "    passthrough: on", "cannot be a SCRAM verifier"},
		{withPassword("secret") + "    merge_views: on", "needs passthrough: true"},
		{withUpstream("slot: My-Slot"), "line 2: upstream.slot: a slot name is"},
		{withUpstream("start_lsn: 0/1x"), "is not a WAL position"},
		{"{\n\"listen\": \":1\",\n\"listen\": \":2\"}", "line 3: listen: duplicate key"},
		{minimal + strings.Repeat("#", 1<<20), "too large"},
		{strings.Repeat("[", 100_000), "nested too deeply"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested too deeply"},
		{"log: &a {<<: *a}", "nested too deeply"},
		{bomb, "too many values"},
	} {
		_, err := configfile.Parse[Run]("run.yaml", []byte(c.text))
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, "run.yaml, line ") || !strings.Contains(got, c.want) ||
			strings.Contains(got, "hunter2") {
			t.Errorf("got %q, want %q, from:\n%.300s", got, c.want, c.text)
		}
	}
}

func FuzzParse(f *testing.F) {
	// This kind names no files, so the fuzzer cannot make it open one.
	type file struct {
		Buffer  Buffer    `yaml:"buffer"`
		Clients []Clients `yaml:"clients"`
		Admin   *Admin    `yaml:"admin"`
	}
	f.Add([]byte("buffer: {memory: 2 MB}\nclients:\n- &a {timeout: 1s}\n- <<: [*a]\nadmin:\n  listen: ${A:-:1}"))
	f.Add([]byte(`{"clients": [{"timeout": 0}, null], "admin": {}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := configfile.Parse[file]("f", data); err != nil && !strings.HasPrefix(err.Error(), "f, line ") {
			t.Fatalf("no place in %q", err)
		}
	})
}
