package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/walproxy/walproxy/internal/backoff"
)

// A request is given up after maxAttempts, or twice the timeout, without progress.
const (
	maxAttempts = 6
	firstPause  = 100 * time.Millisecond
)

// leastProgress is what a body must move in each timeout, so that one that only drips has a deadline too.
const leastProgress = 64 << 10

// attempt is one try at a request. Its context ends after a timeout without progress.
type attempt struct {
	ctx      context.Context
	timeout  time.Duration
	watchdog *time.Timer
	body     io.Closer
	advanced bool

	// net/http may read a request's body after it has returned, when the log may be closed.
	mu   sync.Mutex
	over bool
	// moved counts the bytes since a body last earned more time.
	moved int
}

func (a *attempt) end() {
	if a.body != nil {
		a.body.Close()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.over = true
	a.watchdog.Stop()
}

// advance notes work that the next attempt need not repeat.
func (a *attempt) advance() {
	a.advanced = true
	a.watchdog.Reset(a.timeout)
}

func (a *attempt) watch(r io.Reader) io.Reader {
	a.watchdog.Reset(a.timeout)
	return watchedReader{r, a}
}

type watchedReader struct {
	io.Reader
	attempt *attempt
}

func (r watchedReader) Read(p []byte) (int, error) {
	a := r.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return 0, io.ErrClosedPipe
	}
	n, err := r.Reader.Read(p)
	a.moved += n
	if a.moved >= leastProgress || err != nil { // the answer to a write gets a whole timeout
		a.moved = 0
		a.watchdog.Reset(a.timeout)
	}
	return n, err
}

// final marks an error that is not the request's, and that retry returns as it is.
type final struct{ error }

// retry repeats a request through throttling, server errors and broken
// transfers, with the exponential, jittered pauses that S3 asks for.
func (b *bucket) retry(ctx context.Context, key string, try func(*attempt) error) error {
	if b.needsSystemID() {
		return ErrWhichCluster
	}
	delay := backoff.Delay{First: b.firstPause, Longest: b.firstPause << maxAttempts}
	failures := 0
	lastProgress := time.Now()
	for {
		advanced, err := b.try(ctx, try)
		if err == nil {
			return nil
		}
		var stop final
		if errors.As(err, &stop) {
			return stop.error
		}
		if advanced {
			failures = 0
			lastProgress = time.Now()
			delay.Reset()
		}
		failures++
		if !mayPass(err) || failures == maxAttempts || time.Since(lastProgress) >= 2*b.timeout {
			return fmt.Errorf("%s: %w", b.url(key), explain(err))
		}
		pause := delay.Next()
		if !backoff.Sleep(ctx, pause/2+rand.N(pause)) {
			return ctx.Err()
		}
	}
}

func (b *bucket) try(ctx context.Context, try func(*attempt) error) (advanced bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &attempt{ctx: ctx, timeout: b.timeout}
	a.watchdog = time.AfterFunc(b.timeout, func() {
		cancel(fmt.Errorf("the store was silent for %v, or moved under %dkB in that time",
			b.timeout, leastProgress>>10))
	})
	defer a.end()
	err = try(a)
	if err != nil && ctx.Err() != nil && !errors.As(err, new(final)) {
		err = context.Cause(ctx)
	}
	return a.advanced, err
}

// mayPass reports whether a failure is worth another attempt. A 409 is a race between conditional writes.
func mayPass(err error) bool {
	switch answer := minio.ToErrorResponse(err); answer.StatusCode {
	case 0:
		return !errors.Is(err, errForked)
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusBadRequest:
		return answer.Code == "RequestTimeout" || answer.Code == "BadDigest" || answer.Code == "IncompleteBody"
	case http.StatusNotImplemented, http.StatusInsufficientStorage:
		return false
	default:
		return answer.StatusCode >= http.StatusInternalServerError
	}
}

// explain keeps a missing bucket apart from a missing key: only the second is the end of WAL.
func explain(err error) error {
	switch answer := minio.ToErrorResponse(err); {
	case answer.StatusCode == 0:
		return err
	case answer.StatusCode == http.StatusNotFound && answer.Code == minio.NoSuchKey:
		return ErrNotFound
	case answer.StatusCode == http.StatusPreconditionFailed:
		return errExists
	default:
		return refusal(answer)
	}
}

// refusal is an error that the store sent.
type refusal minio.ErrorResponse

func (r refusal) Error() string {
	return fmt.Sprintf("the store answered %d %.60s: %.200s", r.StatusCode, r.Code, r.Message)
}
