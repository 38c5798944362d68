package pgclient

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// Digest returns the SHA-256 of a range of flushed WAL, or "" if the server has removed it.
func (c *Conn) Digest(ctx context.Context, timeline uint32, r wal.Range) (string, error) {
	sum := sha256.New()
	isKept, err := c.CopyWAL(ctx, timeline, r, sum)
	if err != nil || !isKept {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// CopyWAL streams a range of flushed WAL to out, unless the server has removed it.
// It reports no position, so no commit can return through it. Unless it fails,
// the Conn is ready for another command.
func (c *Conn) CopyWAL(ctx context.Context, timeline uint32, r wal.Range, out io.Writer) (isKept bool, err error) {
	start := fmt.Sprintf("START_REPLICATION %s TIMELINE %d", r.From, timeline)
	if err := c.send(&pgproto3.Query{String: start}); err != nil {
		return false, err
	}
	job := copier{rest: r, out: out}
	var refusal error
	saidDone := false
	for {
		message, err := c.ReceiveMessage(ctx)
		if err != nil {
			return false, err
		}
		serverDone := false
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = job.takeMessage(message.Data)
		case *pgproto3.CopyDone:
			serverDone = true
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return job.result(refusal)
		}
		if err == nil && !saidDone && (serverDone || job.isComplete()) {
			saidDone = true
			err = c.send(&pgproto3.CopyDone{})
		}
		if err != nil {
			return false, err
		}
	}
}

func (c *Conn) send(message pgproto3.FrontendMessage) error {
	c.Frontend().Send(message)
	return c.Frontend().Flush()
}

type copier struct {
	rest         wal.Range
	out          io.Writer
	decompressor protocol.Decompressor
}

func (job *copier) isComplete() bool { return job.rest.From >= job.rest.To }

func (job *copier) takeMessage(payload []byte) error {
	if len(payload) > 0 && payload[0] == protocol.KindCompressed {
		return job.decompressor.Decode(payload, job.take)
	}
	return job.take(payload)
}

// take passes over all but the flushed WAL that is wanted.
func (job *copier) take(payload []byte) error {
	if job.isComplete() || len(payload) == 0 || payload[0] != protocol.KindWAL {
		return nil
	}
	var m protocol.WAL
	if err := m.Decode(payload); err != nil {
		return err
	}
	if m.Start != job.rest.From {
		return fmt.Errorf("the server sent WAL at %s where %s was due", m.Start, job.rest.From)
	}
	wanted := m.Data[:min(wal.LSN(len(m.Data)), job.rest.To-job.rest.From)]
	if _, err := job.out.Write(wanted); err != nil {
		return err
	}
	job.rest.From += wal.LSN(len(wanted))
	return nil
}

func (job *copier) result(refusal error) (isKept bool, err error) {
	switch {
	case job.isComplete():
		return true, nil
	case HasCode(refusal, pgerrcode.UndefinedFile):
		return false, nil
	}
	return false, cmp.Or(refusal, fmt.Errorf("the server's WAL ends at %s, before %s", job.rest.From, job.rest.To))
}
