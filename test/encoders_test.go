package test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/protocol"
)

func TestACrowdOfCompressedClientsSharesItsMemory(t *testing.T) {
	bed := parallelBed(t)
	followBehindACompressedCrowd(bed, bed.Walproxy())
}

// The far proxy comes after the crowd, so it gets a new zstd frame with each write.
func followBehindACompressedCrowd(bed *testbed.Bed, farBinary string) {
	const clients, allowance = 200, 160 * mb // an encoder for each would take over 400 MB
	primary := bed.Primary("primary", keepWAL, smallSegments)
	near := bed.Proxy("near", primary, testbed.WithoutRace(), testbed.Set("buffer.memory", "2MB"),
		testbed.Set("clients.timeout", "1h"), testbed.Set("log.level", "warn"),
		testbed.Set("users", testbed.Users(testbed.Settings{"password": cheapVerifier(bed)})))
	link := bed.Link(near, 0)
	far := bed.Proxy("far", link, testbed.Binary(farBinary), compressed, testbed.Stopped())
	start := near.CatchUp(primary).Confirmed.LSN
	for range clients {
		bed.Connect(near, protocol.ParamWindow+"=1048576", protocol.ParamCompression+"=zstd").Stream(start)
	}
	near.CatchUp(primary)

	far.Start()
	from := far.CatchUp(primary).Confirmed.LSN
	before := link.BytesFromTarget()
	end := primary.WriteWAL(2)
	far.CatchUp(primary)
	if crossed := link.BytesFromTarget() - before; crossed > int64(end-from)/4 {
		bed.Errorf("%d compressed bytes crossed for %d of WAL", crossed, end-from)
	}
	requireSameSegments(bed, primary, far.WALDir())
	if strings.Contains(far.Log(), "corrupt compressed frame") {
		bed.Errorf("the far proxy could not decode a frame")
	}

	near.WaitFor("every client to be sent the WAL", func(s testbed.Status) bool {
		isBehind := func(c testbed.ClientStatus) bool { return c.Sent.LSN < end }
		return len(s.Clients) > clients && !slices.ContainsFunc(s.Clients, isBehind)
	})
	peak := near.PeakMemory()
	bed.Logf("%d MB were resident", peak/mb)
	if peak > allowance+2*mb*int64(runtime.NumCPU()) {
		bed.Errorf("that is too much for %d clients", clients)
	}
}
