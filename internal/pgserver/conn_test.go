package pgserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

func connPair(t *testing.T) (*Conn, net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	client := must(net.Dial("tcp", listener.Addr().String()))
	socket := must(listener.Accept())
	t.Cleanup(func() {
		client.Close()
		socket.Close()
		listener.Close()
	})
	return newConn(socket, false), client
}

func TestReceiveNamesBadMessages(t *testing.T) {
	for bytes, want := range map[string]string{
		"Q\x00\x01\x00\x05":    "65537 bytes is too large: the limit is 65536",
		"Q\xff\xff\xff\xff":    "invalid message length",
		"\x01\x00\x00\x00\x04": `unknown message type: \x01`,
		"Q\x00\x00\x00\x05x":   "Query",
	} {
		c, client := connPair(t)
		must(io.WriteString(client, bytes))
		var got *Error
		if _, err := c.Receive(); !errors.As(err, &got) || got.Code != "08P01" || !strings.Contains(got.Message, want) {
			t.Errorf("%q gives %v, want %q", bytes, err, want)
		}
	}
}

func TestReceivePassesIOErrorsAndResumes(t *testing.T) {
	c, client := connPair(t)
	check(t, c.NetConn().SetReadDeadline(time.Now()))
	if _, err := c.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	check(t, c.NetConn().SetReadDeadline(time.Time{}))
	want := &pgproto3.CopyData{Data: make([]byte, 2*defaultMessageLimit)}
	go func() {
		c.SetMessageLimit(len(want.Data))
		_, _ = client.Write(must(want.Encode(nil)))
		_ = client.Close()
	}()
	if got, err := c.Receive(); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %T, %v", got, err)
	}
	if _, err := c.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v at the end", err)
	}
}

func TestSendRows(t *testing.T) {
	c, client := connPair(t)
	columns := []Column{Text("a"), Text("b"), Text("c"), Int4("d"), Int8("e")}
	if c.SendRows(columns, [][]any{{1}}, "SHOW") == nil {
		t.Error("a short row was sent")
	}
	check(t, c.SendRows(columns, [][]any{{nil, "", []byte{0xff}, 7, int64(-1)}}, "SHOW"))
	frontend := pgproto3.NewFrontend(client, client)
	fields := must(frontend.Receive()).(*pgproto3.RowDescription).Fields
	if fields[0].DataTypeOID != 25 || fields[3].DataTypeOID != 23 || fields[4].DataTypeOID != 20 {
		t.Errorf("got %+v", fields)
	}
	for _, want := range []pgproto3.BackendMessage{
		&pgproto3.DataRow{Values: [][]byte{nil, {}, {0xff}, []byte("7"), []byte("-1")}},
		&pgproto3.CommandComplete{CommandTag: []byte("SHOW")},
	} {
		if got := must(frontend.Receive()); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v", got)
		}
	}
}

func TestSendError(t *testing.T) {
	c, client := connPair(t)
	frontend := pgproto3.NewFrontend(client, client)
	upstream := pgconn.PgError{Severity: "FATAL", Code: "58P01", Message: "gone", Detail: "d", Position: 3}
	for err, want := range map[error]pgconn.PgError{
		errors.New("a\x00Cb"):                             {Code: "XX000", Message: `a\x00Cb`},
		fmt.Errorf("slot: %w", &Error{"42704", "m", "h"}): {Code: "42704", Message: "m", Hint: "h"},
		&upstream: upstream,
	} {
		check(t, c.SendError(err))
		want.Severity = "ERROR"
		want.SeverityUnlocalized = "ERROR"
		if got := nextError(frontend); !reflect.DeepEqual(got, &want) {
			t.Errorf("got %#v", got)
		}
	}
}

func TestNothingFollowsHalfAMessage(t *testing.T) {
	socket, client := net.Pipe()
	c := newConn(socket, false)
	sent := make(chan error)
	go func() { sent <- c.Send(&pgproto3.CopyData{Data: []byte("wal")}) }()
	must(client.Read(make([]byte, 5)))
	c.Fatal(errors.New("the client has stopped reading"))
	if err := <-sent; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the stuck Send gave %v", err)
	}
	go func() {
		c.Fatal(errors.New("again"))
		_ = socket.Close()
	}()
	if rest := must(io.ReadAll(client)); len(rest) != 0 {
		t.Errorf("%q followed", rest)
	}
}

func TestReplication(t *testing.T) {
	mode := func(value string) (Mode, error) {
		return (&Conn{Params: map[string]string{"replication": value}}).Replication()
	}
	for value, want := range map[string]Mode{
		"true": Physical, "YES": Physical, "on": Physical, "1": Physical, "t": Physical,
		"database": Logical, "off": SQL, "0": SQL,
	} {
		if got, err := mode(value); got != want || err != nil {
			t.Errorf("%q gives %v, %v", value, got, err)
		}
	}
	for _, value := range []string{"", "o", "2", "Database"} {
		if _, err := mode(value); err == nil {
			t.Errorf("%q was accepted", value)
		}
	}
	if got, err := new(Conn).Replication(); got != SQL || err != nil {
		t.Errorf("no parameter gives %v, %v", got, err)
	}
}

func TestApplicationName(t *testing.T) {
	for name, want := range map[string]string{
		"a b":                   "a b",
		"é\n":                   `\xc3\xa9\x0a`,
		strings.Repeat("x", 99): strings.Repeat("x", 63),
	} {
		if got := (&Conn{Params: map[string]string{"application_name": name}}).ApplicationName(); got != want {
			t.Errorf("%q gives %q", name, got)
		}
	}
}
