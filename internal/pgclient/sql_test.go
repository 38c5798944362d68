package pgclient

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestDefaultDatabase(t *testing.T) {
	t.Setenv("PGDATABASE", "")
	for _, c := range []struct{ conninfo, byDefault, want string }{
		{"user=u", "postgres", "postgres"},
		{"dbname=replication", "postgres", "postgres"},
		{"dbname=own", "postgres", "own"},
		{"user=u", "", ""},
		{"dbname=replication", "", "replication"},
	} {
		options := SQLOptions{DefaultDatabase: c.byDefault}
		config, err := SQLConfig(connstring.Conninfo(c.conninfo), connstring.Host{Name: "a", Port: 1}, options)
		if err != nil {
			t.Fatal(err)
		}
		if config.Database != c.want {
			t.Errorf("%q with the default %q: got %q", c.conninfo, c.byDefault, config.Database)
		}
	}
}

// A connection for logical replication refuses all but simple queries.
func TestSQLOnAReplicationConnection(t *testing.T) {
	bed := testbed.New(t)
	conninfo := connstring.Conninfo(testbed.Conninfo(bed.Primary("server")))
	host, err := conninfo.OnlyHost()
	bed.Must(err)
	config, err := SQLConfig(conninfo, host, SQLOptions{
		DefaultDatabase: "postgres",
		MaxMessage:      4096,
		Params:          map[string]string{"replication": "database"},
	})
	bed.Must(err)
	conn, err := Connect(t.Context(), host, config)
	bed.Must(err)
	defer conn.Close()

	rows, err := conn.Query(t.Context(), "set work_mem = '5MB'; values (1, null), (2, 'b')")
	if want := [][]string{{"1", ""}, {"2", "b"}}; err != nil || !reflect.DeepEqual(rows, want) {
		t.Errorf("got %q, %v", rows, err)
	}
	const awkward = `it's a \' -- ;`
	row, err := conn.QueryRow(t.Context(), "select "+Literal(awkward), 1)
	if err != nil || !slices.Equal(row, []string{awkward}) {
		t.Errorf("got %q, %v", row, err)
	}
	for _, sql := range []string{"select 'hunter2' where false", "values ('hunter2'), ('')", "select 'hunter2', 2"} {
		if _, err := conn.QueryRow(t.Context(), sql, 1); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", sql, err)
		}
	}
	_, err = conn.Query(t.Context(), "select 'hunter2', 1/0")
	if !HasCode(err, pgerrcode.DivisionByZero) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	if _, err := conn.Query(t.Context(), "select repeat('x', 5000)"); err == nil {
		t.Error("a message over the limit was taken")
	}
}
