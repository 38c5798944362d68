package testbed

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A Pooler is one address for a server that can change. Like PgBouncer, it refuses unknown startup parameters.
type Pooler struct {
	Port
	target atomic.Pointer[Endpoint]
}

var poolerKnows = []string{"user", "database", "replication", "application_name"}

// Pooler starts one in this process.
func (b *Bed) Pooler(target Endpoint) *Pooler {
	b.Helper()
	p := &Pooler{Port: b.ReservePort()}
	p.MoveTo(target)
	ctx, stop := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Addr())
	b.Must(err)
	var sessions sync.WaitGroup
	b.Cleanup(func() {
		stop()
		listener.Close()
		sessions.Wait()
	})
	sessions.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			sessions.Go(func() { p.serve(ctx, client) })
		}
	})
	return p
}

// MoveTo changes where new connections go.
func (p *Pooler) MoveTo(target Endpoint) { p.target.Store(&target) }

// serve ignores errors in writing, which the client meets as a closed connection.
func (p *Pooler) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	backend := pgproto3.NewBackend(client, client)
	first, _ := backend.ReceiveStartupMessage()
	startup, ok := first.(*pgproto3.StartupMessage)
	if !ok {
		_, _ = client.Write([]byte("N")) // no TLS
		return
	}
	for name := range startup.Parameters {
		if !slices.Contains(poolerKnows, name) {
			backend.Send(&pgproto3.ErrorResponse{
				Severity: "FATAL",
				Code:     pgerrcode.ProtocolViolation,
				Message:  fmt.Sprint("unsupported startup parameter: ", name),
			})
			_ = backend.Flush()
			return
		}
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", (*p.target.Load()).Addr())
	if err != nil {
		return
	}
	packet, _ := startup.Encode(nil)
	_, _ = server.Write(packet)
	var upload sync.WaitGroup
	upload.Go(func() {
		_, _ = io.Copy(server, client)
		server.Close()
	})
	_, _ = io.Copy(client, server)
	client.Close()
	upload.Wait()
}
