package session

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// pg_basebackup --slot starts in a segment that the proxy may not have reached, and reports only that start.
func TestAStartBeyondTheLogMakesAnEmptySlotKeepWAL(t *testing.T) {
	f := fixture.New(t)
	h, address := serve(f)
	f.Must(h.Slots.Add("invalidated", fixture.Start))
	h.Slots.InvalidateBelow(fixture.Start + 1)
	f.Must(h.Slots.Add("reserved", fixture.Start))
	for _, name := range []string{"empty", "silent", "boastful"} {
		f.Must(h.Slots.Add(name, 0))
	}
	confirmed := f.Commit()
	start := fixture.Start + wal.LSN(fixture.Layout.SegmentSize)

	for name, c := range map[string]struct{ reported, want wal.LSN }{
		"empty":       {reported: start, want: confirmed},
		"invalidated": {reported: start, want: confirmed},
		"reserved":    {reported: start, want: fixture.Start},
		"silent":      {reported: 0, want: 0},
		"boastful":    {reported: start + 1, want: 0},
	} {
		stream, err := f.Dial(address, name).Start(t.Context(), name, start, 1)
		f.Must(err)
		f.Must(stream.Send(protocol.Status{Write: c.reported, Flush: c.reported, WantReply: true}.Append(nil)))
		f.Must(stream.Receive(func([]byte) error { return nil })) // the reply
		got, err := h.Slots.Restart(name)
		f.Must(err)
		if got != c.want {
			t.Errorf("slot %q keeps WAL from %s, want %s", name, got, c.want)
		}
		stream.Close()
	}
}

func TestDroppingAMissingSlotSaysWhereALogicalOneWouldBe(t *testing.T) {
	f := fixture.New(t)
	_, address := serve(f)
	err := f.Dial(address, "pg_recvlogical").Exec(t.Context(), `DROP_REPLICATION_SLOT "changes"`).Close()
	var refusal *pgconn.PgError
	if !errors.As(err, &refusal) || refusal.Code != pgerrcode.UndefinedObject ||
		refusal.Message != `replication slot "changes" does not exist` ||
		!strings.Contains(refusal.Hint, "logical slot") {
		t.Errorf("got %#v", err)
	}
}
