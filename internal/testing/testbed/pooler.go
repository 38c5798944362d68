package testbed

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A Pooler is one address for a server that can change. Like PgBouncer, it refuses unknown
// databases and startup parameters, and repeats what each server first said of in_hot_standby.
type Pooler struct {
	Port
	database  string
	target    atomic.Pointer[Endpoint]
	firstSaid sync.Map
}

var poolerKnows = []string{"user", "database", "replication", "application_name"}

// Pooler starts one in this process.
func (b *Bed) Pooler(target Endpoint, database string) *Pooler {
	b.Helper()
	p := &Pooler{Port: b.ReservePort(), database: database}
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
	if _, wantsTLS := first.(*pgproto3.SSLRequest); wantsTLS {
		_, _ = client.Write([]byte("N"))
		first, _ = backend.ReceiveStartupMessage()
	}
	startup, ok := first.(*pgproto3.StartupMessage)
	if !ok {
		return
	}
	if refusal := p.refusalOf(startup); refusal != "" {
		backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: pgerrcode.ProtocolViolation, Message: refusal})
		_ = backend.Flush()
		return
	}
	address := (*p.target.Load()).Addr()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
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
	if p.relayLogin(client, server, address) == nil {
		_, _ = io.Copy(client, server)
	}
	client.Close()
	upload.Wait()
}

func (p *Pooler) refusalOf(startup *pgproto3.StartupMessage) string {
	for name := range startup.Parameters {
		if !slices.Contains(poolerKnows, name) {
			return "unsupported startup parameter: " + name
		}
	}
	if database := startup.Parameters["database"]; database != p.database {
		return "no such database: " + database
	}
	return ""
}

// relayLogin copies a server's messages up to ReadyForQuery.
func (p *Pooler) relayLogin(client, server net.Conn, address string) error {
	for {
		header := make([]byte, 5)
		if _, err := io.ReadFull(server, header); err != nil {
			return err
		}
		body := make([]byte, binary.BigEndian.Uint32(header[1:])-4)
		if _, err := io.ReadFull(server, body); err != nil {
			return err
		}
		var message any = append(header, body...)
		if bytes.HasPrefix(body, []byte("in_hot_standby")) {
			message, _ = p.firstSaid.LoadOrStore(address, message)
		}
		if _, err := client.Write(message.([]byte)); err != nil || header[0] == 'Z' {
			return err
		}
	}
}
