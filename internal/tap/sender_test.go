package tap

import (
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestAStalledProxyHoldsUpNoOtherAndMissesNothing(t *testing.T) {
	t.Parallel()
	certificate := testbed.New(t).Authority("ca").Issue("tap")
	config := fmt.Sprintf("tls: {cert_file: %s, key_file: %s}\n", certificate.CertFile, certificate.KeyFile)
	for _, sslmode := range []string{"disable", "require"} {
		t.Run(sslmode, func(t *testing.T) {
			d := newDirectory(t)
			start := d.commit(100)
			tap := serveWith(d, sslmode, config)
			steady := tap.connect(start)
			stalled := tap.connect(start) // the newer one, which reads for both
			tap.awaitSeats(2)

			const size = 100_000
			for d.written < start+24<<20 { // far more than a socket holds
				steady.expect(d.commit(size))
			}
			tap.awaitSeats(1)
			queued := tap.server.status().Clients[1].Sent
			if uint64(queued) > uint64(start+16<<20) {
				t.Errorf("the stalled proxy was sent up to %s of %s", queued, d.written)
			}

			stalled.expect(d.written)
			tap.awaitSeats(2)
			stalled.expect(d.commit(size))
			steady.expect(d.written)
		})
	}
}

func TestTheTapGoesOnWhenProxiesLeave(t *testing.T) {
	d := newDirectory(t)
	d.commit(100)
	tap := serve(d)
	for range 3 {
		older := tap.connect(d.written)
		newer := tap.connect(d.written)
		newer.expect(d.commit(200))
		newer.stream.Close()
		older.expect(d.commit(300))
		older.stream.Close()
		tap.awaitSeats(0)
	}
}
