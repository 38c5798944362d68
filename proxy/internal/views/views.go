// Package views shows the proxy's slots and clients to a pass-through session,
// in pg_replication_slots and pg_stat_replication.
//
// Where a SELECT reads one of these views, a subquery takes the view's place. It
// has the upstream's rows and the proxy's, so the upstream still does all the
// filtering and joining. Whatever else the client sends is copied as it is, and
// the upstream's answers are never looked at.
package views

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	headerSize = 5 // a message's type, and a length that counts itself
	lengthSize = 4
	// maxQuery is the longest message that is read. A longer one is copied, and so takes no memory.
	maxQuery = 256 << 10
)

// merger yields a client's messages, with the views in its queries replaced.
type merger struct {
	client io.Reader
	rows   func() (Rows, error)
	// message is what is left of the current one.
	message io.Reader
}

// Merge wraps what a client sends after its login. It calls rows for each query that reads
// a view. If that fails, so does the reader, and the query is not passed on.
func Merge(client io.Reader, rows func() (Rows, error)) io.Reader {
	return &merger{client: client, rows: rows, message: bytes.NewReader(nil)}
}

func (m *merger) Read(p []byte) (int, error) {
	for {
		n, err := m.message.Read(p)
		if !errors.Is(err, io.EOF) {
			return n, err
		}
		if n > 0 {
			return n, nil
		}
		next, err := m.nextMessage()
		if err != nil {
			return 0, err
		}
		m.message = next
	}
}

func (m *merger) nextMessage() (io.Reader, error) {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(m.client, header); err != nil {
		return nil, err
	}
	kind := header[0]
	size := int64(binary.BigEndian.Uint32(header[1:])) - lengthSize
	if (kind != 'Q' && kind != 'P') || size < 0 || size > maxQuery {
		return io.MultiReader(bytes.NewReader(header), io.LimitReader(m.client, size)), nil
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(m.client, body); err != nil {
		return nil, err
	}
	merged, err := m.mergeMessage(kind, body)
	if merged == nil {
		merged = slices.Concat(header, body)
	}
	return bytes.NewReader(merged), err
}

// mergeMessage returns nil if a Query or Parse reads no view, or is malformed: the upstream has the words for that.
func (m *merger) mergeMessage(kind byte, body []byte) ([]byte, error) {
	var query pgproto3.Query
	var parse pgproto3.Parse
	message, sql := pgproto3.FrontendMessage(&query), &query.String
	if kind == 'P' {
		message, sql = &parse, &parse.Query
	}
	isWellFormed := message.Decode(body) == nil
	uses := findUses(*sql)
	if !isWellFormed || len(uses) == 0 {
		return nil, nil
	}
	rows, err := m.rows()
	if err != nil {
		return nil, err
	}
	isPrepared := parse.Name != ""
	*sql = replace(*sql, uses, func(view string) string { return rows.subquery(view, isPrepared) })
	return message.Encode(nil)
}
