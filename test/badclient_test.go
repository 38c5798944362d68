package test

import (
	"encoding/binary"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// frame builds a message whose stated length need not be true.
func frame(kind byte, length uint32, body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{kind}, length), body...)
}

func TestBadMessageEndsOnlyItsSession(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	tap := bed.Tap("tap", primary)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap))
	primary.MakeSynchronous("proxy")
	tail := proxy.CatchUp(primary).Confirmed.LSN
	bystander := bed.Connect(proxy).Stream(tail)

	newAtProxy := func() *testbed.Client { return bed.Dial(proxy) }
	newAtTap := func() *testbed.Client { return bed.Dial(tap) }
	loggedIn := func() *testbed.Client { return bed.Connect(proxy) }
	streaming := func() *testbed.Client { return bed.Connect(proxy).Stream(tail).Client }
	for _, c := range []struct {
		name   string
		client func() *testbed.Client
		wire   []byte
		cause  string
	}{
		{"HTTP to the proxy", newAtProxy, []byte("GET / HTTP/1.0\r\n\r\n"), "startup packet"},
		{"HTTP to the tap", newAtTap, []byte("GET / HTTP/1.0\r\n\r\n"), "startup packet"},
		{"a startup packet with no version", newAtProxy, []byte{0, 0, 0, 4}, "startup packet"},
		{"an unknown message type", loggedIn, frame('?', 4, ""), "message"},
		{"a length below its own size", loggedIn, frame('Q', 1, ""), "length"},
		{"a query with no terminator", loggedIn, frame('Q', 8, "SHOW"), "malformed"},
		{"an oversized query", loggedIn, frame('Q', 1<<30, ""), "too large"},
		{"oversized feedback", streaming, frame('d', 1<<30, ""), "too large"},
		{"empty feedback", streaming, frame('d', 4, ""), "."},
		{"a short status update", streaming, frame('d', 7, "r12"), "."},
		{"an unknown kind of feedback", streaming, frame('d', 5, "?"), "."},
	} {
		t.Log(c.name)
		client := c.client()
		client.SendBytes(c.wire)
		reply := client.ReadReply()
		requireError(bed, reply.Error, "08P01", c.cause)
		if !reply.Closed {
			t.Errorf("the session outlived %s", c.name)
		}
	}

	primary.SQL(testbed.Insert)
	bystander.ReadTo(primary.Barrier())
	proxy.WaitFor("only the bystander and the tap to be left", func(s testbed.Status) bool {
		return len(s.Clients) == 1 && isTapping(s)
	})
}

func TestUnknownCommandIsNamed(t *testing.T) {
	bed := parallelBed(t)
	client := bed.Connect(bed.Proxy("proxy", bed.Primary("primary")))
	requireError(bed, client.Ask("MAKE_COFFEE").Error, "0A000", "MAKE_COFFEE")
	client.Row("IDENTIFY_SYSTEM")
}
