package socket

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

func detachedPair(t *testing.T) (*Conn, net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := Detachable(new(net.Dialer).DialContext)(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	far, err := listener.Accept()
	err = errors.Join(err, near.(*Conn).Detach())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near.(*Conn), far
}

func TestServeDeliversEveryByteInOrder(t *testing.T) {
	conn, peer := detachedPair(t)
	var want, got bytes.Buffer
	for i := range 4 * turnBytes {
		want.WriteByte(byte(i % 251))
	}
	go func() {
		_, _ = peer.Write(want.Bytes()) // a short write shows in the comparison
		peer.Close()
	}()
	err := conn.Serve(4, func() error {
		if _, err := got.ReadFrom(conn); err != nil {
			return err
		}
		return io.EOF
	}, func() {})
	if !errors.Is(err, io.EOF) || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("got %d of %d bytes and %v", got.Len(), want.Len(), err)
	}
}

func TestReadingGoesOnWhileOtherWorkersBlock(t *testing.T) {
	conn, peer := detachedPair(t)
	const workers = 3
	var unflushed atomic.Bool
	blocked := make(chan struct{})
	release := make(chan struct{})
	ended := make(chan error)
	go func() {
		ended <- conn.Serve(workers, func() error {
			for {
				if _, err := conn.Read(make([]byte, 8)); err != nil {
					return err
				}
				unflushed.Store(true)
			}
		}, func() {
			if unflushed.Swap(false) {
				blocked <- struct{}{}
				<-release
			}
		})
	}()
	for range workers {
		if _, err := peer.Write([]byte{1}); err != nil {
			t.Fatal(err)
		}
		<-blocked
	}
	close(release)
	conn.Close()
	if err := <-ended; err == nil {
		t.Error("Serve ended without a cause")
	}
}

func TestCloseEndsABlockedWrite(t *testing.T) {
	conn, peer := detachedPair(t)
	ended := make(chan error)
	go func() {
		_, err := conn.Write(make([]byte, 64<<20))
		ended <- err
	}()
	if _, err := peer.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if err := <-ended; err == nil {
		t.Error("the write succeeded though nobody read it")
	}
}
