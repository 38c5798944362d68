package buffer

import (
	"bytes"
	"io"
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

// lendToSocket lends a reader's next bytes to a socket that nobody reads yet,
// and returns how many it took and the other end.
func (f *fixture) lendToSocket(r *Reader) (from lsn, size int, peer net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	f.must(err)
	peer, err = listener.Accept()
	f.must(err)
	f.Cleanup(func() {
		conn.Close()
		peer.Close()
	})
	raw, err := conn.(*net.TCPConn).SyscallConn()
	f.must(err)

	step := f.next(r)
	f.must(raw.Control(func(socket uintptr) {
		r.Lend(step.From, int(step.To-step.From), func(fd int, offset int64, offered int) int {
			size, err = unix.Sendfile(int(socket), fd, &offset, offered)
			return size
		})
	}))
	if err != nil || size < 16<<10 {
		f.Fatalf("lent %d bytes of %+v: %v", size, step, err)
	}
	return step.From, size, peer
}

func TestLentBytesNeverChange(t *testing.T) {
	for name, overwrite := range map[string]func(f *fixture, early lsn){
		"the ring comes round": func(f *fixture, _ lsn) { f.write(lsn(2*f.options.Memory), 2) },
		"a fork replaces them": func(f *fixture, early lsn) {
			f.fork(early)
			f.write(40<<10, 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := startOnRealDisk(t, false)
			early := f.store(5000)
			f.store(30 << 10)
			r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.primary.Start})
			defer r.Close()
			from, size, peer := f.lendToSocket(r)
			want := bytes.Clone(f.primary.Range(from, from+lsn(size)))

			overwrite(f, early)
			f.send()
			got := make([]byte, size)
			_, err := io.ReadFull(peer, got)
			f.must(err)
			if !bytes.Equal(got, want) {
				t.Error("bytes changed while they waited in a socket")
			}
			f.expectPrimarysWAL()
		})
	}
}

func TestOnlyConfirmedBytesOfTheSameTimelineAreLent(t *testing.T) {
	f := startOnRealDisk(t, false)
	fork := f.store(5000)
	confirmed := f.store(5000)
	f.write(5000, 1)
	f.hint()
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.primary.Start})
	defer r.Close()
	lends := func(from, to lsn) bool {
		return r.Lend(from, int(to-from), func(_ int, _ int64, size int) int { return size })
	}
	f.next(r)
	if !lends(fork, confirmed) || lends(fork, confirmed+8) {
		t.Error("lending does not stop at the confirmed position")
	}
	f.fork(fork)
	f.store(20000)
	if lends(fork, confirmed) {
		t.Error("a step planned before a fork was lent the new timeline's bytes")
	}
}
