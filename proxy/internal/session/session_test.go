package session

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// lostUpstream has been reached once, and is gone.
type lostUpstream struct{ Upstream }

func (lostUpstream) Ready() error          { return nil }
func (lostUpstream) Outage() time.Duration { return time.Minute }
func (lostUpstream) LacksWalsender() bool  { return false }

func (lostUpstream) CurrentHost(context.Context) (connstring.Host, error) {
	return connstring.Host{}, errors.New("gone")
}

func serve(f *fixture.Fixture) (*Handler, connstring.Conninfo) {
	h := &Handler{
		Settings: f.Settings,
		Store:    f.Store,
		Slots:    slots.New(f.Settings, f.Store),
		Clients:  fanout.New(f.Settings, f.Store, archiving.New(f.Settings, f.Store, f.Logger)),
		Upstream: lostUpstream{},
		Logger:   f.Logger,
	}
	f.StartLog()
	return h, f.Listen(func(ctx context.Context, conn *pgserver.Conn) error {
		return h.Serve(ctx, conn, pgserver.Physical)
	})
}

func TestOnlyTheHeirLearnsOfTheReleasedTail(t *testing.T) {
	f := fixture.New(t)
	h, address := serve(f)
	confirmed := f.Commit()
	tail := f.CommitEarly()
	f.Must(f.Log.Fence(1, 0))
	f.Must(f.Log.Release())
	h.Clients.Grant("heir")
	for name, want := range map[string]wal.LSN{"heir": tail, "other": confirmed} {
		conn := f.Dial(address, name)
		id, err := conn.Identify(t.Context())
		f.Must(err)
		if id.Flushed != want || conn.InRecovery() == (name == "heir") {
			t.Errorf("%s is told of %s, want %s; read-only: %t", name, id.Flushed, want, conn.InRecovery())
		}
	}
}

func TestARefusalHasItsSQLSTATEAndEndsOnlyTemporarySlots(t *testing.T) {
	f := fixture.New(t)
	h, address := serve(f)
	conn := f.Dial(address, "a")
	f.Must(conn.Exec(t.Context(), "CREATE_REPLICATION_SLOT lasting PHYSICAL").Close())
	for command, code := range map[string]string{
		"select 1":           pgerrcode.FeatureNotSupported,
		"SHOW work_mem":      pgerrcode.ConnectionFailure,
		"TIMELINE_HISTORY 2": pgerrcode.UndefinedFile,
		"CREATE_REPLICATION_SLOT lasting PHYSICAL":      pgerrcode.DuplicateObject,
		"START_REPLICATION SLOT missing 0/100000":       pgerrcode.UndefinedObject,
		"START_REPLICATION SLOT lasting 0/0 TIMELINE 2": pgerrcode.InternalError,
		"BASE_BACKUP": pgerrcode.ConnectionFailure,
	} {
		f.Must(conn.Exec(t.Context(), "CREATE_REPLICATION_SLOT brief TEMPORARY PHYSICAL").Close())
		if err := conn.Exec(t.Context(), command).Close(); !pgclient.HasCode(err, code) {
			t.Errorf("%s: got %v, want SQLSTATE %s", command, err, code)
		}
		if left := h.Slots.Status(); len(left) != 1 || left[0].Active {
			t.Fatalf("%s left the slots %+v", command, left)
		}
	}
}

func TestAStartMustLieInTheHistory(t *testing.T) {
	history := wal.History{Timeline: 3, Forks: []wal.Fork{{Timeline: 1, At: 100}}}
	for _, c := range []struct {
		timeline        uint32
		start           wal.LSN
		hasWAL, refused bool
	}{
		{timeline: 3, start: 900, hasWAL: true},
		{timeline: 1, start: 99, hasWAL: true},
		{timeline: 1, start: 100},
		{timeline: 1, start: 101, refused: true},
		{timeline: 2, start: 50, refused: true},
	} {
		if hasWAL, err := checkStart(history, c.timeline, c.start); hasWAL != c.hasWAL || (err != nil) != c.refused {
			t.Errorf("%+v: got %t, %v", c, hasWAL, err)
		}
	}
}
