package pgserver

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/config"
)

// serveQueries runs a function for each query. A client named "console" must stay an admin.
func serveQueries(run func(*Conn) error) func(context.Context, *Conn) {
	return func(ctx context.Context, c *Conn) {
		if c.ApplicationName() == "console" {
			c.Require(func(user config.User) error {
				if !user.Admin {
					return Errorf("42501", "no longer an admin")
				}
				return nil
			})
		}
		err := c.Ready(nil)
		if err == nil {
			err = c.ServeQueries(ctx, func(context.Context, string) error { return run(c) })
		}
		c.Goodbye(ctx, err)
	}
}

func sayWho(c *Conn) error { return c.SendRows([]Column{Text("who")}, [][]any{{c.User.Name}}, "WHO") }

func users(all ...config.User) config.Access { return config.Access{Users: all} }

func TestAReloadEndsOnlyTheSessionsThatLostTheirUserOrTheirRight(t *testing.T) {
	f := start(t, users(
		config.User{Name: "alice", Password: password}, config.User{Name: "bob", Password: password, Admin: true},
	), serveQueries(sayWho))
	removed := must(f.connect(""))
	console := must(f.connect("user=bob application_name=console"))
	plain := must(f.connect("user=bob"))
	before := f.Sessions()
	if !slices.EqualFunc(before, []*pgconn.PgConn{removed, console, plain}, func(c *Conn, client *pgconn.PgConn) bool {
		return c.ID == client.PID()
	}) {
		t.Fatalf("the list of %d sessions is not that of the logins, in their order", len(before))
	}

	f.SetPolicy(must(NewPolicy(users(config.User{Name: "bob", Password: "another"}))))
	for _, c := range before {
		check(t, c.AwaitEnd(t.Context()))
	}
	if left := f.Sessions(); len(left) != 1 || left[0].ID != plain.PID() {
		t.Fatalf("%d sessions are left", len(left))
	}
	wantCode(t, errorOn(removed.Conn()), "57P01", `user "alice" is no longer in the configuration`)
	wantCode(t, errorOn(console.Conn()), "42501", "no longer an admin")
	who(t, plain)
	_, err := f.connect("")
	wantCode(t, err, "28P01", "alice")
	who(t, must(f.connect("user=bob password=another")))
}

func TestAReloadSparesLocalSessions(t *testing.T) {
	listener := must(net.Listen("unix", filepath.Join(t.TempDir(), ".s.PGSQL.5432")))
	f := startOn(t, listener, alice(), serveQueries(sayWho))
	client := must(f.connect("application_name=console"))
	f.SetPolicy(must(NewPolicy(users())))
	who(t, client)
}

func TestAUserWhoIsRemovedDuringItsLoginGetsNoSession(t *testing.T) {
	f := start(t, aliceWithTLS(t), func(context.Context, *Conn) { t.Error("the handler ran") })
	conversation := must(scram.SHA256.NewClient("", password, "")).NewConversation()
	frontend := f.beginSCRAM("alice", mechanismPlain, must(conversation.Step("")))
	proof := must(conversation.Step(challenge(frontend)))
	f.SetPolicy(must(NewPolicy(users())))
	frontend.Send(&pgproto3.SASLResponse{Data: []byte(proof)})
	check(t, frontend.Flush())
	wantCode(t, nextError(frontend), "57P01", "no longer in the configuration")
}

func TestACommandThatEndsItsOwnSessionIsAnsweredAndIsTheLast(t *testing.T) {
	f := start(t, alice(), serveQueries(func(c *Conn) error {
		c.End(ErrShutdown)
		return sayWho(c)
	}))
	frontend := must(f.connect("")).Frontend()
	frontend.Send(&pgproto3.Query{String: "first"})
	frontend.Send(&pgproto3.Query{String: "second"})
	check(t, frontend.Flush())
	for range 3 { // the row, with its description and its tag
		must(frontend.Receive())
	}
	if message, isReady := must(frontend.Receive()).(*pgproto3.ReadyForQuery); !isReady {
		t.Errorf("the answer ended in %T", message)
	}
	if last, isError := must(frontend.Receive()).(*pgproto3.ErrorResponse); !isError || last.Code != "57P01" {
		t.Errorf("the second command got %+v", last)
	}
}

func TestASessionEndsThoughItsClientHasStoppedReading(t *testing.T) {
	f := start(t, alice(), func(_ context.Context, c *Conn) {
		for err := c.Ready(nil); err == nil; {
			err = c.Send(&pgproto3.CopyData{Data: make([]byte, 1<<20)})
		}
	})
	must(f.connect(""))
	f.Sessions()[0].End(ErrShutdown)
	eventually(t, "it is gone", func() bool { return len(f.Sessions()) == 0 })
}
