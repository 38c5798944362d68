package test

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// headerSize covers a message's type and its length, which counts all but the type.
const headerSize = 5

func readMessage(conn net.Conn) ([]byte, error) {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(conn, header); err != nil {
		return nil, err
	}
	body := make([]byte, 1+binary.BigEndian.Uint32(header[1:])-headerSize)
	_, err := io.ReadFull(conn, body)
	return append(header, body...), err
}

// spoilingRelay passes a proxy's messages on, and lets the next function that
// is stored in spoil change one compressed payload.
func spoilingRelay(bed *testbed.Bed, target testbed.Endpoint, spoil *atomic.Pointer[func([]byte)]) testbed.Port {
	port := bed.ReservePort()
	listener, err := net.Listen("tcp", port.Addr())
	bed.Must(err)
	bed.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target.Addr())
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		for {
			message, err := readMessage(server)
			if err != nil {
				return
			}
			if payload := message[headerSize:]; message[0] == 'd' && payload[0] == 'z' {
				change := spoil.Swap(nil)
				if change != nil {
					(*change)(payload)
				}
			}
			if _, err := client.Write(message); err != nil {
				return
			}
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client)
		}
	}()
	return port
}

func TestBadCompressedFrameClosesOnlyItsLink(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	near := bed.Proxy("near", primary)
	var spoil atomic.Pointer[func([]byte)]
	far := bed.Proxy("far", near, compressed,
		testbed.Set("upstream.conninfo", testbed.Conninfo(spoilingRelay(bed, near, &spoil), "sslmode=disable")))
	bystander := bed.Connect(far).Stream(far.CatchUp(primary).Confirmed.LSN)

	for cause, change := range map[string]func([]byte){
		"over the limit":    func(payload []byte) { payload[1] = 0x7f },
		"checksum is wrong": func(payload []byte) { payload[5] ^= 1 },
		"unexpected EOF":    func(payload []byte) { clear(payload[9:]) },
	} {
		seen := len(far.Log())
		spoil.Store(&change)
		bystander.ReadTo(primary.Barrier())
		requireMatch(bed, far.Log()[seen:], `corrupt compressed frame: [^"]*`+cause)
	}
	requireSameSegments(bed, primary, far.WALDir())
}
