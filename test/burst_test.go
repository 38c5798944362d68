package test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestTheCapHoldsWhileCatchingUpOnASlowDisk(t *testing.T) {
	const maxSize, overshoot, mostOpenFiles = 8, 2 + 2, 100
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.On(bed.Disk("slow", 5*time.Millisecond)),
		testbed.Set("buffer.max_size", fmt.Sprint(maxSize, "MB")))
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT idle PHYSICAL RESERVE_WAL")
	proxy.Stop()
	end := primary.WriteWAL(60)

	proxy.Start()
	count := func(dir string) int {
		entries, err := os.ReadDir(dir)
		bed.Must(err)
		return len(entries)
	}
	proxy.WaitFor("all the WAL to be acknowledged", func(s testbed.Status) bool {
		segments := count(proxy.WALDir())
		openFiles := count(fmt.Sprintf("/proc/%d/fd", proxy.PID()))
		if segments > maxSize+overshoot || openFiles > mostOpenFiles {
			t.Fatalf("the proxy has %d segments and %d open files", segments, openFiles)
		}
		return s.Acknowledged.LSN >= end
	})
	if !proxy.Status().Slot("idle").Invalidated {
		t.Error("the idle slot is still valid")
	}
}
