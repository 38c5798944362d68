package session

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// followed is an upstream at a host.
type followed struct {
	Upstream
	host connstring.Host
}

func (u followed) CurrentHost(context.Context) (connstring.Host, error) { return u.host, nil }
func (followed) CanFollow(context.Context, *pgclient.Conn) error        { return nil }
func (followed) Outage() time.Duration                                  { return 0 }
func (followed) LacksWalsender() bool                                   { return false }

func TestAFetchOutlastsItsConnection(t *testing.T) {
	const piece, size = 128 << 10, 1 << 20
	upstream := fixture.New(t)
	_, address := serve(upstream)
	host, err := address.OnlyHost()
	upstream.Must(err)
	f := fixture.New(t, "upstream: {conninfo: '"+string(address)+"'}")
	upstream.Write(size)
	h := &Handler{Settings: f.Settings, Upstream: followed{host: host}}
	older := &fetch{session: &session{Handler: h, logger: f.Logger}, timeline: 1}
	defer older.close()

	got := make([]byte, size)
	for offset := 0; offset < size; offset += piece {
		if older.stream != nil {
			older.stream.Close()
		}
		if !older.read(t.Context(), got[offset:offset+piece], fixture.Start+wal.LSN(offset)) {
			t.Fatalf("it gave up after %d bytes", offset)
		}
	}
	if !bytes.Equal(got, upstream.WAL.Range(fixture.Start, fixture.Start+size)) {
		t.Error("the WAL is not the upstream's")
	}
}
