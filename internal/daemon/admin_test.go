package daemon

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// slowCaller takes its answer only once every other caller's is ready too.
type slowCaller struct {
	*httptest.ResponseRecorder
	ready *sync.WaitGroup
}

func (c slowCaller) Write(answer []byte) (int, error) {
	c.ready.Done()
	c.ready.Wait()
	return c.ResponseRecorder.Write(answer)
}

func TestStatusIsMadeForOneCallerAtATime(t *testing.T) {
	var making atomic.Int32
	handler := statusHandler(func() any {
		making.Add(1)
		defer making.Add(-1)
		for range 100 {
			runtime.Gosched()
		}
		return making.Load()
	})
	var callers, ready sync.WaitGroup
	ready.Add(maxHTTPConnections)
	for range maxHTTPConnections {
		callers.Go(func() {
			caller := slowCaller{httptest.NewRecorder(), &ready}
			handler(caller, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/status", nil))
			if got := caller.Body.String(); got != "1\n" {
				t.Errorf("%q documents were being made at once", got)
			}
		})
	}
	callers.Wait()
}
