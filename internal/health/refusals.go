package health

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// A login that was refused is not tried again for a while. Many a role may never run SQL, and that is no fault.
const (
	loginPause = time.Minute
	sqlPause   = time.Hour
)

// Refusals remembers the logins that were refused, so that repeated
// surveys do not fill a server's log with them. The zero value is ready.
type Refusals struct {
	mu     sync.Mutex
	recent map[string]refusal
}

type refusal struct {
	err   error
	until time.Time
}

// Forget lets every login be tried again, as after a reload.
func (r *Refusals) Forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recent = nil
}

func (r *Refusals) recall(login string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.recent, func(_ string, old refusal) bool { return time.Now().After(old.until) })
	return r.recent[login].err
}

func (r *Refusals) note(login string, pause time.Duration, err error) {
	var answer *pgconn.PgError
	if !errors.As(err, &answer) || answer.Code == pgerrcode.CannotConnectNow { // which soon passes
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil {
		r.recent = map[string]refusal{}
	}
	r.recent[login] = refusal{err: err, until: time.Now().Add(pause)}
}

// unlessRefused dials, or returns the refusal that the same login met lately.
func unlessRefused[Conn any](
	r *Refusals, login string, pause time.Duration, dial func() (*Conn, error),
) (*Conn, error) {
	if r == nil {
		return dial()
	}
	if err := r.recall(login); err != nil {
		return nil, err
	}
	conn, err := dial()
	r.note(login, pause, err)
	return conn, err
}
