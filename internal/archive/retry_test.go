package archive

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// partly has the server do its work, sends at most limit bytes of its answer, and then ends as told.
func partly(limit func(size int) int, then testbed.Fault) testbed.Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, r)
		if body := answer.Body.Bytes(); len(body) > 0 {
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = w.Write(body[:min(len(body), limit(len(body)))])
			w.(http.Flusher).Flush()
		}
		then(w, r, nil)
	}
}

func hangUp(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func testRetries(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	half := func(size int) int { return size / 2 }
	var requests atomic.Int64
	for i, fault := range []testbed.Fault{
		testbed.S3Error(http.StatusServiceUnavailable, "SlowDown"),
		testbed.S3Error(http.StatusInternalServerError, "InternalError"),
		testbed.S3Error(http.StatusConflict, "ConditionalRequestConflict"),
		testbed.S3Error(http.StatusBadRequest, "RequestTimeout"),
		partly(half, hangUp), // which also loses the answer to a write that succeeded
	} {
		r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			if requests.Add(1)%2 == 1 {
				fault(w, request, server)
			} else {
				server.ServeHTTP(w, request)
			}
		})
		name := fmt.Sprintf("%08X.history", i+2)
		content := noise(byte(i), 1000)
		must(t, r.put(t.Context(), testLayout, fileOf(name, content)))
		r.wantRestored(name, content)
	}

	t.Log("no transfer gets past its second frame")
	content := noise(1, testLayout.SegmentSize)
	r.gateway.SetFault(nil)
	must(t, r.put(t.Context(), testLayout, fileOf(firstSegment, content)))
	r.gateway.SetFault(partly(func(int) int { return maxFrame }, hangUp))
	r.wantRestored(firstSegment, content)

	for want, c := range map[string]struct {
		fault    testbed.Fault
		attempts int64
	}{
		"503 SlowDown":      {testbed.S3Error(http.StatusServiceUnavailable, "SlowDown"), maxAttempts},
		"507 StorageIsFull": {testbed.S3Error(http.StatusInsufficientStorage, "StorageIsFull"), 1},
		"403 AccessDenied":  {testbed.S3Error(http.StatusForbidden, "AccessDenied"), 1},
	} {
		requests.Store(0)
		r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
			requests.Add(1)
			c.fault(w, request, nil)
		})
		wantError(t, r.createIdentity(t.Context(), testLayout), want)
		if got := requests.Load(); got != c.attempts {
			t.Errorf("%s was tried %d times, want %d", want, got, c.attempts)
		}
	}

	r.bucket.timeout = 100 * time.Millisecond
	for _, stall := range []testbed.Fault{testbed.Hang, partly(half, testbed.Hang)} {
		r.gateway.SetFault(stall)
		_, err := r.restore(firstSegment)
		wantError(t, err, "silent for 100ms")
	}
}

func TestABodyThatOnlyDripsIsGivenUp(t *testing.T) {
	t.Parallel()
	b := &bucket{timeout: time.Second, firstPause: time.Millisecond}
	read := func(bytesPerTick int) (err error) {
		synctest.Test(t, func(t *testing.T) {
			err = b.retry(t.Context(), "key", func(a *attempt) error {
				body := a.watch(rand.Reader)
				for range 100 {
					time.Sleep(b.timeout / 10)
					_, _ = body.Read(make([]byte, bytesPerTick))
					if a.ctx.Err() != nil {
						break
					}
				}
				return a.ctx.Err()
			})
		})
		return err
	}
	must(t, read(leastProgress/8))
	wantError(t, read(leastProgress/12), "moved under 64kB")
}

// mockStore has an identity, and leaves other requests to handle.
func mockStore(t *testing.T, handle http.HandlerFunc) config.S3 {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r)
		if strings.HasSuffix(r.URL.Path, identityKey) {
			http.ServeContent(w, r, "", time.Now(),
				strings.NewReader(`{"format":1,"system_id":"7","segment_size":1048576,"page_size":8192}`))
		}
	}))
	t.Cleanup(server.Close)
	return config.S3{Endpoint: server.URL, Bucket: "wal", Timeout: testbed.Patience}
}

func TestListFindsHolesAcrossPages(t *testing.T) {
	var keys []string
	for _, segment := range [][2]int{{1, 1}, {1, 2}, {1, 5}, {1, 6}, {1, 7}, {2, 6}, {2, 8}, {3, 9}, {4, 12}} {
		keys = append(keys, fmt.Sprintf("wal/%08X%016X.zst", segment[0], segment[1]))
	}
	keys = slices.Insert(keys, 2, "wal/000000010000000000000003.partial.zst")
	var pages atomic.Int64
	settings := mockStore(t, func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("list-type") {
			return
		}
		after := max(r.URL.Query().Get("continuation-token"), r.URL.Query().Get("start-after"), "a")
		rest := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key <= after })
		switch pages.Add(1) {
		case 2: // a page may be empty, and yet not the last
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>true</IsTruncated>"+
				"<NextContinuationToken>%s</NextContinuationToken></ListBucketResult>", after)
		case 4:
			testbed.S3Error(http.StatusServiceUnavailable, "SlowDown")(w, r, nil)
		default:
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>%t</IsTruncated>"+
				"<NextContinuationToken>%s</NextContinuationToken>"+
				"<Contents><Key>%[2]s</Key></Contents></ListBucketResult>", len(rest) > 1, rest[0])
		}
	})
	settings.AccessKey = "key"
	settings.SecretKey = "secret"
	store, err := NewStore(&settings)
	must(t, err)
	got, err := store.List(t.Context())
	must(t, err)
	holes := []Hole{{3 << 20, 5 << 20}, {7 << 20, 8 << 20}, {10 << 20, 12 << 20}}
	want := Contents{7, 9, firstSegment, "00000004000000000000000C", holes}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
