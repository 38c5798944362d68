package pgclient

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// Digest streams a range of flushed WAL, and returns its SHA-256, or "" if the
// server has removed it. It reports no position, so no commit can return through
// it. Unless it fails, the Conn is ready for another command.
func (c *Conn) Digest(ctx context.Context, timeline uint32, r wal.Range) (string, error) {
	start := fmt.Sprintf("START_REPLICATION %s TIMELINE %d", r.From, timeline)
	if err := c.send(&pgproto3.Query{String: start}); err != nil {
		return "", err
	}
	d := digester{rest: r, sum: sha256.New()}
	var refusal error
	saidDone := false
	for {
		message, err := c.ReceiveMessage(ctx)
		if err != nil {
			return "", err
		}
		serverDone := false
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = d.takeMessage(message.Data)
		case *pgproto3.CopyDone:
			serverDone = true
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return d.result(refusal)
		}
		if err == nil && !saidDone && (serverDone || d.isComplete()) {
			saidDone = true
			err = c.send(&pgproto3.CopyDone{})
		}
		if err != nil {
			return "", err
		}
	}
}

func (c *Conn) send(message pgproto3.FrontendMessage) error {
	c.Frontend().Send(message)
	return c.Frontend().Flush()
}

type digester struct {
	rest         wal.Range
	sum          hash.Hash
	decompressor protocol.Decompressor
}

func (d *digester) isComplete() bool { return d.rest.From >= d.rest.To }

func (d *digester) takeMessage(payload []byte) error {
	if len(payload) > 0 && payload[0] == protocol.KindCompressed {
		return d.decompressor.Decode(payload, d.take)
	}
	return d.take(payload)
}

// take passes over all but the flushed WAL that is wanted.
func (d *digester) take(payload []byte) error {
	if d.isComplete() || len(payload) == 0 || payload[0] != protocol.KindWAL {
		return nil
	}
	var m protocol.WAL
	if err := m.Decode(payload); err != nil {
		return err
	}
	if m.Start != d.rest.From {
		return fmt.Errorf("the server sent WAL at %s where %s was due", m.Start, d.rest.From)
	}
	wanted := m.Data[:min(wal.LSN(len(m.Data)), d.rest.To-d.rest.From)]
	d.sum.Write(wanted)
	d.rest.From += wal.LSN(len(wanted))
	return nil
}

func (d *digester) result(refusal error) (string, error) {
	switch {
	case d.isComplete():
		return hex.EncodeToString(d.sum.Sum(nil)), nil
	case HasCode(refusal, pgerrcode.UndefinedFile):
		return "", nil
	}
	return "", cmp.Or(refusal, fmt.Errorf("the server's WAL ends at %s, before %s", d.rest.From, d.rest.To))
}
