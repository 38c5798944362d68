package tap

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

var layout = wal.Layout{SystemID: 7, SegmentSize: 1 << 20, PageSize: 8192}

const origin = wal.LSN(16 << 20)

// recycled is what a segment's file holds before the primary writes in it.
var recycled = sync.OnceValue(func() []byte {
	old := walgen.New(layout, 1, origin/2)
	for old.End() < old.Start+wal.LSN(layout.SegmentSize) {
		old.Append(walgen.Commit, 101, 0xEE)
	}
	return old.Bytes[:layout.SegmentSize]
})

// directory is a primary's pg_wal, made of recycled segments.
type directory struct {
	*testing.T
	dir     string
	primary *walgen.Stream
	written wal.LSN
}

func newDirectory(t *testing.T) *directory {
	return &directory{T: t, dir: t.TempDir(), primary: walgen.New(layout, 1, origin), written: origin}
}

func (d *directory) files() *segments {
	files := &segments{dir: d.dir, layout: layout, timeline: 1}
	d.Cleanup(files.close)
	return files
}

func (d *directory) put(at wal.LSN, p []byte) {
	path := filepath.Join(d.dir, layout.SegmentName(1, at))
	if _, err := os.Stat(path); err != nil {
		d.must(os.WriteFile(path, recycled(), 0o600))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	d.must(err)
	defer file.Close()
	_, err = file.WriteAt(p, layout.Offset(at))
	d.must(err)
}

func (d *directory) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// write shows the primary's WAL up to any byte, as a read that races a write may.
func (d *directory) write(upTo wal.LSN) {
	for d.written < upTo {
		end := min(upTo, layout.NextSegment(d.written))
		d.put(d.written, d.primary.Bytes[d.written-origin:end-origin])
		d.written = end
	}
}

// commit writes one more record, and returns its end.
func (d *directory) commit(size int) wal.LSN {
	d.write(d.primary.Append(walgen.Commit, size, byte(size)).End)
	return d.written
}

// servedTap is a tap on a directory, in this process.
type servedTap struct {
	*directory
	server  *Server
	port    int
	sslmode string
}

func serve(d *directory) *servedTap { return serveWith(d, "disable", "") }

func serveWith(d *directory, sslmode, moreConfig string) *servedTap {
	path := filepath.Join(d.TempDir(), "tap.yaml")
	text := fmt.Sprintf("wal_dir: %s\nusers: [{name: u, password: p}]\nlog: {level: error}\n", d.dir)
	d.must(os.WriteFile(path, []byte(text+moreConfig), 0o600))
	server, err := New(path)
	d.must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	d.must(err)
	var running sync.WaitGroup
	running.Go(func() { _ = server.serve(d.Context(), listener) })
	d.Cleanup(running.Wait)
	return &servedTap{directory: d, server: server, port: listener.Addr().(*net.TCPAddr).Port, sslmode: sslmode}
}

func (t *servedTap) dial(more map[string]string) *pgclient.Conn {
	t.Helper()
	conninfo := connstring.Conninfo(fmt.Sprintf("host=127.0.0.1 port=%d user=u password=p", t.port))
	conninfo = conninfo.With("sslmode", t.sslmode)
	host, err := conninfo.OnlyHost()
	t.must(err)
	params := map[string]string{protocol.ParamWindow: fmt.Sprint(32 << 20)}
	maps.Copy(params, more)
	conn, err := pgclient.Dial(t.Context(), conninfo, host, params)
	t.must(err)
	return conn
}

func (t *servedTap) start(conn *pgclient.Conn, at wal.LSN) *fakeProxy {
	t.Helper()
	stream, err := conn.Start(t.Context(), "", at, 1)
	t.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	context.AfterFunc(ctx, stream.Close)
	t.Cleanup(cancel)
	return &fakeProxy{directory: t.directory, stream: stream, next: at}
}

func (t *servedTap) connect(at wal.LSN) *fakeProxy {
	t.Helper()
	return t.start(t.dial(nil), at)
}

// awaitSeats waits until just so many connections have caught up.
func (t *servedTap) awaitSeats(want int) {
	t.Helper()
	seated := func() int {
		t.server.reader.mu.Lock()
		defer t.server.reader.mu.Unlock()
		return len(t.server.reader.seats)
	}
	for deadline := time.Now().Add(20 * time.Second); seated() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d connections are seated, not %d", seated(), want)
		}
	}
}

// fakeProxy reads only when it is told to.
type fakeProxy struct {
	*directory
	stream *pgclient.Stream
	next   wal.LSN
}

func (p *fakeProxy) horizon() wal.LSN {
	p.Helper()
	var m protocol.Horizon
	p.must(p.stream.Receive(m.Decode))
	return m.At
}

// expect reads up to a position. All that comes must be the present primary's WAL, with no gap.
func (p *fakeProxy) expect(end wal.LSN) {
	p.Helper()
	for p.next < end {
		p.must(p.stream.Receive(p.take))
	}
}

func (p *fakeProxy) take(payload []byte) error {
	var m protocol.Early
	if err := m.Decode(payload); err != nil {
		return err
	}
	end := m.Start + wal.LSN(len(m.Data))
	if m.Start != p.next || end > p.primary.End() || !bytes.Equal(m.Data, p.primary.Range(m.Start, end)) {
		return fmt.Errorf("was sent %s to %s after %s, which is not the primary's next WAL", m.Start, end, p.next)
	}
	p.next = end
	return nil
}
