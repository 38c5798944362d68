package views

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/status"
)

// spell writes the views out, which the tests call SLOTS and CLIENTS.
var spell = strings.NewReplacer("SLOTS", slotsView, "CLIENTS", clientsView).Replace

// marked shows each subquery as (...).
func marked(sql string) string {
	return replace(sql, findUses(sql), func(string) string { return "(...)" })
}

func TestAViewIsReplacedWhereATableCanStand(t *testing.T) {
	for _, c := range [][2]string{
		{"select * from SLOTS", "select * from (...) AS SLOTS "},
		{"SELECT 1 FROM PG_CATALOG . PG_STAT_REPLICATION;", "SELECT 1 FROM (...) AS CLIENTS ;"},
		{`select 1 from"pg_catalog"."SLOTS"where true`, "select 1 from(...) AS SLOTS where true"},
		{"select 1 from CLIENTS r left join SLOTS as s on true", "select 1 from (...) r left join (...) as s on true"},
		{`select 1 from t, SLOTS "where"(a, b)`, `select 1 from t, (...) "where"(a, b)`},
		{"select 1 from (CLIENTS cross join SLOTS)", "select 1 from ((...) AS CLIENTS  cross join (...) AS SLOTS )"},
		{"select 1 from a join b on a.order = b.for, SLOTS s", "select 1 from a join b on a.order = b.for, (...) s"},
		{"select (select 1 from SLOTS s), CLIENTS from t", "select (select 1 from (...) s), CLIENTS from t"},
		{"with a as (select from SLOTS s) table a", "with a as (select from (...) s) table a"},
		{"select f() within group (order by 1) from SLOTS s", "select f() within group (order by 1) from (...) s"},
		{"select n / 1024. from SLOTS s", "select n / 1024. from (...) s"},
		{"select from only SLOTS s, only CLIENTS", "select from (...) s, (...) AS CLIENTS "},
		{"table SLOTS limit 1", "SELECT * FROM (...) AS SLOTS  limit 1"},
		{"select pg_catalog.SLOTS.active from SLOTS", "select  SLOTS.active from (...) AS SLOTS "},
		{"begin; select from SLOTS s; commit", "begin; select from (...) s; commit"},
		{"/* ' /* $$ */ */ select -- \"\n from SLOTS s", "/* ' /* $$ */ */ select -- \"\n from (...) s"},
		{`select 'é''', E'\'', $a$ $$'$a$, a$$, $1 from SLOTS s`,
			`select 'é''', E'\'', $a$ $$'$a$, a$$, $1 from (...) s`},
		{`select '\' from SLOTS s`, `select '\' from (...) s`},   // only valid with standard_conforming_strings
		{`select '\'' from SLOTS s`, `select '\'' from (...) s`}, // only valid without
	} {
		if got, want := marked(spell(c[0])), spell(c[1]); got != want {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, want)
		}
	}
}

func TestAllElseIsLeftAlone(t *testing.T) {
	for _, sql := range []string{
		"select ' from SLOTS ', $$ from SLOTS $$, $é$ $$ from SLOTS $é$, \" from SLOTS \" -- from SLOTS",
		"select /* /* */ from SLOTS */ 1",
		`select e'\' from SLOTS \''`,
		"select e'a'\n'\\' from SLOTS \\'', '\\'",
		`select '\' from SLOTS s where a = ' -- '`, // a view under one setting, and a string under the other
		"select e'\x95\\', ' from SLOTS -- '",      // in SJIS that backslash is half a character
		"select ' from SLOTS",
		"select 1 from SLOTS /*",
		`select 1 from "PG_REPLICATION_SLOTS", public.SLOTS, SLOTS_copy, SLOTS(1), SLOTS.t`,
		"select 1, SLOTS, a is distinct from SLOTS, extract(day from SLOTS) from t order by 1, SLOTS",
		"select 1 from f(1, SLOTS) join t on a = any(array[1, SLOTS]), t as SLOTS",
		"select null::pg_catalog.SLOTS, pg_catalog.SLOTS.active",
		"select 1 into table SLOTS",
		"with SLOTS as (select 1) select * from SLOTS",
		"select * from (with a as (select), SLOTS(a) as (select 1) table SLOTS) t",
		"with a as (delete from SLOTS returning *) table a",
		"create view v as select * from SLOTS",
		"create function f() returns int begin atomic select 1; select 1 from SLOTS; end",
		"prepare p as select * from SLOTS",
		"insert into t select * from SLOTS",
		"revoke select on table SLOTS from public",
		"select 1 from t" + strings.Repeat(", SLOTS", maxUses+1),
	} {
		if got := marked(spell(sql)); got != spell(sql) {
			t.Errorf("%s became %s", sql, got)
		}
	}
}

func TestNamesNeverAppearInTheSQL(t *testing.T) {
	const name = `'"\$$--é`
	rows := Rows{Slots: []status.Slot{{Name: name}}, Clients: []status.Client{{ApplicationName: name, User: name}}}
	data := regexp.MustCompile(`decode\('[A-Za-z0-9+/=]*'`)
	for _, view := range []string{slotsView, clientsView} {
		got := data.ReplaceAllString(rows.subquery(view, false), "")
		if want := data.ReplaceAllString(Rows{}.subquery(view, false), ""); got != want {
			t.Errorf("got %s", got)
		}
	}
}

func encode(t testing.TB, messages ...pgproto3.FrontendMessage) (wire []byte) {
	t.Helper()
	for _, message := range messages {
		var err error
		if wire, err = message.Encode(wire); err != nil {
			t.Fatal(err)
		}
	}
	return wire
}

func noRows() (Rows, error) { return Rows{}, nil }

func TestOnlyQueriesChangeOnTheWire(t *testing.T) {
	sql := spell("select * from SLOTS s")
	merged := "select * from " + Rows{}.subquery(slotsView, false) + " s"
	unread := slices.Concat(
		encode(t, &pgproto3.CopyData{Data: encode(t, &pgproto3.Query{String: sql})}, &pgproto3.Sync{},
			&pgproto3.Query{String: sql + strings.Repeat(" ", maxQuery)}, &pgproto3.Query{}),
		[]byte("Q\x00\x00\x00\x05x"), []byte("P\x00\x00\x00\x04"), []byte("Q\x00\x00\x00\x00"))
	conversation := func(sql string) []byte {
		return slices.Concat(unread, encode(t, &pgproto3.Query{String: sql}), unread,
			encode(t, &pgproto3.Parse{Query: sql, ParameterOIDs: []uint32{25}}, &pgproto3.Terminate{}))
	}
	got, err := io.ReadAll(Merge(iotest.OneByteReader(bytes.NewReader(conversation(sql))), noRows))
	if want := conversation(merged); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and %v, want %d bytes", len(got), err, len(want))
	}
}

func TestAQueryWithoutRowsIsNotPassedOn(t *testing.T) {
	refusal := errors.New("no rows")
	first := encode(t, &pgproto3.Query{String: "select 1"})
	wire := slices.Concat(first, encode(t, &pgproto3.Query{String: spell("table SLOTS")}))
	got, err := io.ReadAll(Merge(bytes.NewReader(wire), func() (Rows, error) { return Rows{}, refusal }))
	if !errors.Is(err, refusal) || !bytes.Equal(got, first) {
		t.Errorf("got %q and %v", got, err)
	}
}

func FuzzMerge(f *testing.F) {
	f.Add(spell(`with a as (table SLOTS) select e'\'', $a$$a$, pg_catalog.CLIENTS.pid /**/ from ("CLIENTS" join a)`))
	f.Fuzz(func(t *testing.T, sql string) {
		end := 0
		for _, u := range findUses(sql) {
			if u.start < end || !strings.Contains(strings.ToLower(sql[u.start:u.end]), u.view) {
				t.Fatalf("%+v is out of place", u)
			}
			end = u.end
		}
		if _, err := io.Copy(io.Discard, Merge(strings.NewReader(sql), noRows)); err != nil &&
			!errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatal(err)
		}
	})
}
