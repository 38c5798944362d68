package fanout

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// farProxy is a client that takes early bytes.
type farProxy struct {
	*pgclient.Stream
	bench *bench
	// kinds has the first byte of each message so far.
	kinds string
}

func (b *bench) farProxy(ahead string) *farProxy {
	host, err := b.address.OnlyHost()
	b.Must(err)
	params := map[string]string{"application_name": "far", protocol.ParamWindow: "65536", protocol.ParamAhead: ahead}
	conn, err := pgclient.Dial(b.t.Context(), b.address, host, params)
	b.Must(err)
	stream, err := conn.Start(b.t.Context(), "", fixture.Start, 1)
	b.Must(err)
	b.t.Cleanup(stream.Close)
	far := &farProxy{Stream: stream, bench: b}
	b.Must(far.receiveUntil(protocol.KindWAL))
	return far
}

func (far *farProxy) receiveUntil(kind byte) error {
	for {
		err := far.Receive(func(payload []byte) error {
			far.kinds += string(payload[0])
			return nil
		})
		if err != nil || far.kinds[len(far.kinds)-1] == kind {
			return err
		}
	}
}

func (far *farProxy) report(flush wal.LSN) {
	far.bench.Must(far.Send(protocol.Status{Write: flush, Flush: flush, WantReply: true}.Append(nil)))
	far.bench.Must(far.receiveUntil(protocol.KindKeepalive))
}

// commitAhead adds a commit to the held tail, from a tap that has stated a horizon.
func (b *bench) commitAhead() wal.LSN {
	from := b.WAL.End()
	hints := b.Log.TakeHints()
	hints.Horizon(from)
	end := b.WAL.Append(walgen.Commit, 100, 2).End
	b.Must(hints.Add(from, b.WAL.Range(from, end)))
	return end
}

func TestOnlyAProxyThatAskedMayReportAhead(t *testing.T) {
	for ahead, want := range map[string]struct {
		kinds      string
		candidates int
	}{"on": {"wfek", 1}, "": {"wek", 0}} {
		b := newBench(t, "synchronous_standby_names: far")
		far := b.farProxy(ahead)
		end := b.commitAhead()
		b.Must(far.receiveUntil(protocol.KindEarly))
		far.report(end)
		if got := b.counted(); far.kinds != want.kinds || len(got) != want.candidates {
			t.Errorf("with %q: sent %q and counted %+v", ahead, far.kinds, got)
		}
	}
}

func TestAReportThatCrossesARetraction(t *testing.T) {
	b := newBench(t, "synchronous_standby_names: far")
	far := b.farProxy("on")
	confirmed := b.WAL.End()
	end := b.commitAhead()
	b.Must(far.receiveUntil(protocol.KindEarly))
	far.report(end)

	// Unannounced, so that the client is still connected when its report is looked at.
	b.WAL = b.WAL.Crash(confirmed)
	b.WAL.Append(walgen.Commit, 100, 3)
	b.Must(b.Feed.Feed.Flushed(confirmed, b.WAL.Range(confirmed, end)))
	if got := b.counted(); len(got) != 0 {
		t.Errorf("a report of retracted bytes counts for those that replaced them: %+v", got)
	}

	b.Commit()
	if err := far.receiveUntil(protocol.KindWAL); err == nil || !strings.Contains(err.Error(), "connect again") {
		t.Errorf("after %q, got %v", far.kinds, err)
	}
}
