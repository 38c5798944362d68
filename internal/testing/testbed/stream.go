package testbed

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A Stream is a Client after START_REPLICATION. It sends nothing unasked, and
// fails the test if the WAL has a gap.
type Stream struct {
	*Client
	// Next is where the WAL that has been read ends.
	Next pglogrepl.LSN
	// Revealed is the furthest position that any message has mentioned.
	Revealed pglogrepl.LSN
	// Sink takes the WAL that is read; by default it is discarded.
	Sink io.Writer
}

// Stream starts streaming on the current timeline, with no slot.
func (c *Client) Stream(from pglogrepl.LSN) *Stream {
	c.bed.Helper()
	return c.StreamWith(from, fmt.Sprint("START_REPLICATION ", from))
}

// StreamWith sends any command that streams from the given position.
func (c *Client) StreamWith(from pglogrepl.LSN, command string) *Stream {
	c.bed.Helper()
	c.Send(&pgproto3.Query{String: command})
	message := c.Receive()
	if _, ok := message.(*pgproto3.CopyBothResponse); !ok {
		c.bed.Fatalf("%s: got %#v", command, message)
	}
	return &Stream{Client: c, Next: from, Sink: io.Discard}
}

// ReadTo reads WAL until Next is at least goal.
func (s *Stream) ReadTo(goal pglogrepl.LSN) {
	s.bed.Helper()
	for s.Next < goal {
		s.take(s.Receive())
	}
}

// NextKeepalive reads up to a keepalive, and returns it.
func (s *Stream) NextKeepalive() pglogrepl.PrimaryKeepaliveMessage {
	s.bed.Helper()
	for {
		if keepalive := s.take(s.Receive()); keepalive != nil {
			return *keepalive
		}
	}
}

// ReadToCopyDone reads until the server ends the timeline.
func (s *Stream) ReadToCopyDone() {
	s.bed.Helper()
	for {
		message := s.Receive()
		if _, done := message.(*pgproto3.CopyDone); done {
			return
		}
		s.take(message)
	}
}

// Report sends a standby status update with one position for write, flush and apply.
func (s *Stream) Report(lsn pglogrepl.LSN) {
	s.bed.Helper()
	s.SendStatus(lsn, lsn, lsn, false)
}

// Ping asks for a keepalive, reporting no position, and reads up to it.
func (s *Stream) Ping() pglogrepl.PrimaryKeepaliveMessage {
	s.bed.Helper()
	s.SendStatus(0, 0, 0, true)
	return s.NextKeepalive()
}

// SendStatus sends a standby status update exactly as given.
func (s *Stream) SendStatus(write, flush, apply pglogrepl.LSN, replyWanted bool) {
	s.bed.Helper()
	const noClock = 0
	update := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []pglogrepl.LSN{write, flush, apply, noClock} {
		update = binary.BigEndian.AppendUint64(update, uint64(field))
	}
	update = append(update, 0)
	if replyWanted {
		update[len(update)-1] = 1
	}
	s.Send(&pgproto3.CopyData{Data: update})
}

// End sends CopyDone and reads what follows.
func (s *Stream) End() Reply {
	s.bed.Helper()
	s.Send(&pgproto3.CopyDone{})
	return s.ReadReply()
}

// take accounts for WAL or a keepalive, and returns the latter.
func (s *Stream) take(message pgproto3.BackendMessage) *pglogrepl.PrimaryKeepaliveMessage {
	b := s.bed
	b.Helper()
	frame, ok := message.(*pgproto3.CopyData)
	if !ok || len(frame.Data) == 0 {
		b.Fatalf("streaming at %s: got %#v", s.Next, message)
	}
	switch kind, body := frame.Data[0], frame.Data[1:]; kind {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body)
		b.Must(err)
		s.Revealed = max(s.Revealed, keepalive.ServerWALEnd)
		return &keepalive
	case pglogrepl.XLogDataByteID:
		data, err := pglogrepl.ParseXLogData(body)
		b.Must(err)
		if data.WALStart != s.Next {
			b.Fatalf("got WAL from %s, expected it from %s", data.WALStart, s.Next)
		}
		_, err = s.Sink.Write(data.WALData)
		b.Must(err)
		s.Next += pglogrepl.LSN(len(data.WALData))
		s.Revealed = max(s.Revealed, s.Next, data.ServerWALEnd)
	default:
		b.Fatalf("streaming at %s: got a message of kind %q", s.Next, kind)
	}
	return nil
}
