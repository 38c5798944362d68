package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	smallStore = 160 // MB
	largeStore = 10 * smallStore
	crowd      = 1000
	// catchUpRate is a 1 Gbit/s link's worth. Unthrottled, a client on loopback takes both cores for itself.
	catchUpRate = 120 << 20
)

// scale runs one synchronous client over a 1 ms flush and a 1 ms round trip, as the store and the audience grow.
func scale(bed *testbed.Bed) {
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", time.Millisecond)),
		testbed.Set("wal_keep_size", "4GB"), testbed.Set("max_wal_size", "8GB"), testbed.Set("wal_buffers", "16MB"))
	tap := bed.Link(bed.Tap("tap", primary), time.Millisecond)
	proxy := bed.Proxy("proxy", bed.Link(primary, time.Millisecond),
		testbed.On(bed.Disk("proxy-disk", time.Millisecond)),
		testbed.WithTap(tap), testbed.Set("buffer.keep_size", "4GB"), testbed.Set("clients.timeout", "1h"))
	primary.MakeSynchronous("proxy")
	start := primary.SwitchWAL()
	commits := func(situation, startUp string) {
		var median, p99 benchkit.Samples
		for range *rounds {
			m := primary.Measure(testbed.Insert, 1, *seconds)
			median.AddMicroseconds(m.Percentile(50))
			p99.AddMicroseconds(m.Percentile(99))
		}
		benchkit.Row("%s | %.0f | %s | %.0f | %d | %s",
			situation, median.Median(), median.Spread(), p99.Median(), proxy.PeakMemory()>>20, startUp)
	}

	benchkit.Heading("Commits as the proxy grows",
		"the proxy", "median µs", "spread", "p99 µs", "peak resident MB", "start-up ms")
	stored := 0
	for _, size := range []int{smallStore, largeStore} {
		for ; stored < size; stored += smallStore {
			primary.WriteWAL(smallStore)
		}
		primary.SwitchWAL()
		proxy.CatchUp(primary)
		startUp := restart(proxy)
		primary.WriteWAL(80) // fills the ring again
		proxy.CatchUp(primary)
		commits(fmt.Sprintf("stores %d MB", size), fmt.Sprintf("%.0f", startUp.Median()))
	}

	stop := drain(bed, proxy, start, 1, catchUpRate)
	commits(fmt.Sprintf("feeds a client from disk at %d MB/s", catchUpRate>>20), "")
	stop()
	stop = drain(bed, proxy, proxy.CatchUp(primary).Confirmed.LSN, crowd, 0)
	commits(fmt.Sprintf("feeds %d clients at the tail", crowd), "")
	stop()
	catchUp(bed, primary, proxy, start)
}

func restart(proxy *testbed.Proxy) (milliseconds benchkit.Samples) {
	for range *rounds {
		proxy.Stop()
		began := time.Now()
		proxy.Launch()
		for proxy.Running() { // WaitReady looks too seldom to time this
			if _, err := proxy.Get("/readyz"); err == nil {
				break
			}
			time.Sleep(time.Millisecond)
		}
		milliseconds.Add(time.Since(began).Seconds() * 1e3)
	}
	return milliseconds
}

// drain keeps clients reading, and returns a function that ends them. With a
// rate, each reads that many bytes a second; without, ten times a second
// whatever has come, which keeps a crowd's own cost off the two cores.
func drain(bed *testbed.Bed, from testbed.Endpoint, at pglogrepl.LSN, clients, rate int) (stop func()) {
	var conns []net.Conn
	for range clients {
		conns = append(conns, bed.Connect(from).Stream(at).NetConn())
	}
	var stopped atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		buffer := make([]byte, 256<<10)
		for began, read := time.Now(), 0; !stopped.Load(); {
			for _, conn := range conns {
				_ = conn.SetReadDeadline(time.Now().Add(time.Second)) // the read reports a closed socket
				n, err := conn.Read(buffer)
				read += n
				if (err != nil && !errors.Is(err, os.ErrDeadlineExceeded)) || stopped.Load() {
					return
				}
			}
			if rate == 0 {
				time.Sleep(100 * time.Millisecond)
			} else {
				time.Sleep(time.Until(began.Add(time.Duration(float64(read) / float64(rate) * float64(time.Second)))))
			}
		}
	})
	return func() {
		stopped.Store(true)
		for _, conn := range conns {
			conn.Close()
		}
		reader.Wait()
	}
}

func catchUp(bed *testbed.Bed, primary *testbed.Postgres, proxy *testbed.Proxy, start pglogrepl.LSN) {
	const megabytes = 1024
	benchkit.Heading(fmt.Sprintf("Catching up on %d MB from files", megabytes), "from", "MB/s", "spread")
	sources := []testbed.Endpoint{primary, proxy}
	speeds := make([]benchkit.Samples, len(sources))
	for range *rounds {
		for i, source := range sources {
			conn := bed.Connect(source).Stream(start).NetConn()
			began := time.Now()
			discard := struct{ io.Writer }{io.Discard} // without its ReadFrom, which reads in small pieces
			_, err := io.CopyBuffer(discard, io.LimitReader(conn, megabytes<<20), make([]byte, 256<<10))
			bed.Must(err)
			speeds[i].Add(megabytes / time.Since(began).Seconds())
			conn.Close()
		}
	}
	for i, label := range []string{"a walsender", "walproxy"} {
		benchkit.Row("%s | %.0f | %s", label, speeds[i].Median(), speeds[i].Spread())
	}
}
