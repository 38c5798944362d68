package pgserver

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// Send encodes messages and writes them at once. A failed write may have left
// half a message, so every later Send fails too.
func (c *Conn) Send(messages ...pgproto3.BackendMessage) (err error) {
	encoded := make([]byte, 0, 128)
	for _, message := range messages {
		encoded, err = message.Encode(encoded)
		if err != nil {
			return fmt.Errorf("encode %T: %w", message, err)
		}
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.sendErr == nil {
		_, c.sendErr = c.netConn.Write(encoded)
	}
	return c.sendErr
}

// Ready ends the start-up: it reports parameters and the cancel key, and
// invites the first command.
func (c *Conn) Ready(parameters map[string]string) error {
	var messages []pgproto3.BackendMessage
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		messages = append(messages, &pgproto3.ParameterStatus{Name: cString(name), Value: cString(parameters[name])})
	}
	return c.Send(append(messages,
		&pgproto3.BackendKeyData{ProcessID: c.ID, SecretKey: c.cancelKey},
		&pgproto3.ReadyForQuery{TxStatus: 'I'})...)
}

// Column describes one column of a result.
type Column struct {
	Name string
	OID  uint32
}

// Text returns a column of type text.
func Text(name string) Column { return Column{name, pgtype.TextOID} }

// Int4 returns a column of type integer.
func Int4(name string) Column { return Column{name, pgtype.Int4OID} }

// Int8 returns a column of type bigint.
func Int8(name string) Column { return Column{name, pgtype.Int8OID} }

func (c Column) describe() pgproto3.FieldDescription {
	field := pgproto3.FieldDescription{
		Name:         []byte(cString(c.Name)),
		DataTypeOID:  c.OID,
		DataTypeSize: -1,
		TypeModifier: -1,
	}
	switch c.OID {
	case pgtype.Int4OID:
		field.DataTypeSize = 4
	case pgtype.Int8OID:
		field.DataTypeSize = 8
	}
	return field
}

// SendRows sends a result in text format, ending with CommandComplete but not
// ReadyForQuery. A nil value is NULL, a []byte is sent as it is, and anything
// else as fmt.Sprint prints it.
func (c *Conn) SendRows(columns []Column, rows [][]any, tag string) error {
	description := &pgproto3.RowDescription{}
	for _, column := range columns {
		description.Fields = append(description.Fields, column.describe())
	}
	messages := []pgproto3.BackendMessage{description}
	for _, row := range rows {
		if len(row) != len(columns) {
			return fmt.Errorf("a row of %s has %d values for %d columns", tag, len(row), len(columns))
		}
		values := make([][]byte, len(row))
		for i, value := range row {
			switch value := value.(type) {
			case nil:
			case []byte:
				values[i] = value
			default:
				values[i] = fmt.Append([]byte{}, value) // not nil: empty text is not NULL
			}
		}
		messages = append(messages, &pgproto3.DataRow{Values: values})
	}
	return c.Send(append(messages, &pgproto3.CommandComplete{CommandTag: []byte(cString(tag))})...)
}
