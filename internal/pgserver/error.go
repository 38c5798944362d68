package pgserver

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/protocol"
)

// Error is an error for a client. Code is its SQLSTATE.
type Error struct {
	Code, Message, Hint string
}

// Errorf returns an Error with a formatted message.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// SendError sends err with severity ERROR, and no ReadyForQuery. An *Error,
// a *protocol.CommandError or a *pgconn.PgError in its chain is sent with its
// own fields, anything else as XX000.
func (c *Conn) SendError(err error) error { return c.Send(errorResponse("ERROR", err)) }

// SendNotice passes on another server's notice.
func (c *Conn) SendNotice(notice *pgconn.Notice) error {
	response := errorResponse(notice.SeverityUnlocalized, (*pgconn.PgError)(notice))
	return c.Send((*pgproto3.NoticeResponse)(response))
}

// Fatal is SendError with severity FATAL, for a handler that is about to
// return. It gives up on a client that is not reading.
func (c *Conn) Fatal(err error) {
	// The deadline also frees a Send that is stuck ahead of this one.
	_ = c.netConn.SetWriteDeadline(time.Now().Add(goodbyeTime))
	_ = c.Send(errorResponse("FATAL", err))
}

func errorResponse(severity string, err error) *pgproto3.ErrorResponse {
	var (
		own      *Error
		refused  *protocol.CommandError
		upstream *pgconn.PgError
		response pgproto3.ErrorResponse
	)
	switch {
	case errors.As(err, &own):
		response = pgproto3.ErrorResponse{Code: own.Code, Message: cString(own.Message), Hint: cString(own.Hint)}
	case errors.As(err, &refused):
		response = pgproto3.ErrorResponse{Code: refused.Code, Message: cString(refused.Message)}
	case errors.As(err, &upstream):
		response = pgproto3.ErrorResponse{
			Code:             upstream.Code,
			Message:          upstream.Message,
			Detail:           upstream.Detail,
			Hint:             upstream.Hint,
			Position:         upstream.Position,
			InternalPosition: upstream.InternalPosition,
			InternalQuery:    upstream.InternalQuery,
			Where:            upstream.Where,
			SchemaName:       upstream.SchemaName,
			TableName:        upstream.TableName,
			ColumnName:       upstream.ColumnName,
			DataTypeName:     upstream.DataTypeName,
			ConstraintName:   upstream.ConstraintName,
			File:             upstream.File,
			Line:             upstream.Line,
			Routine:          upstream.Routine,
		}
	default:
		response = pgproto3.ErrorResponse{Code: pgerrcode.InternalError, Message: cString(err.Error())}
	}
	response.Severity = severity
	response.SeverityUnlocalized = severity
	return &response
}

// cString keeps a NUL in text from ending its field and forging the next.
func cString(text string) string { return strings.ReplaceAll(text, "\x00", `\x00`) }
