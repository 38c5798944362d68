package test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	roamingClients = 4
	roamingPause   = 10 * time.Millisecond
)

// roamers commit numbered rows on whichever member takes writes, and note each commit that returned.
type roamers struct {
	bed     *testbed.Bed
	stop    context.CancelFunc
	clients sync.WaitGroup

	mu         sync.Mutex
	tried      int
	returned   []string
	last       time.Time
	longestGap time.Duration
}

// roam includes the members that have yet to start.
func (c *patroniCluster) roam() *roamers {
	var hosts, ports []string
	for _, member := range c.members {
		hosts = append(hosts, c.Dir)
		ports = append(ports, fmt.Sprint(member.Port))
	}
	conninfo := fmt.Sprintf("host=%s port=%s user=postgres target_session_attrs=read-write",
		strings.Join(hosts, ","), strings.Join(ports, ","))
	ctx, stop := context.WithCancel(context.Background())
	r := &roamers{bed: c.Bed, stop: stop, last: time.Now()}
	c.Cleanup(r.halt)
	for range roamingClients {
		r.clients.Go(func() {
			for backoff.Sleep(ctx, 10*roamingPause) {
				r.commitUntilCutOff(ctx, conninfo)
			}
		})
	}
	return r
}

func (r *roamers) commitUntilCutOff(ctx context.Context, conninfo string) {
	conn, err := pgconn.Connect(ctx, conninfo)
	if err != nil {
		return
	}
	defer conn.Close(ctx)
	for backoff.Sleep(ctx, roamingPause) {
		row := r.nextRow()
		if conn.Exec(ctx, insertRow(row)).Close() != nil {
			return
		}
		r.note(row)
	}
}

func (r *roamers) nextRow() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tried++
	return fmt.Sprint(r.tried)
}

func (r *roamers) note(row string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.returned = append(r.returned, row)
	r.longestGap = max(r.longestGap, time.Since(r.last))
	r.last = time.Now()
}

func (r *roamers) total() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.returned)
}

func (r *roamers) waitForMore(count int) {
	r.bed.Helper()
	goal := r.total() + count
	r.bed.Until("more commits", func() bool { return r.total() >= goal })
}

// takeLongestGap returns the longest time without a commit since it was last called.
func (r *roamers) takeLongestGap() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	gap := r.longestGap
	r.longestGap = 0
	return gap
}

func (r *roamers) halt() {
	r.stop()
	r.clients.Wait()
}

// missingFrom stops the clients, and counts the returned commits that a member lacks.
func (r *roamers) missingFrom(member *patroniMember) (missing int) {
	r.bed.Helper()
	r.halt()
	present := map[string]bool{}
	for row := range strings.FieldsSeq(member.sql("select v from t")) {
		present[row] = true
	}
	for _, row := range r.returned {
		if !present[row] {
			missing++
		}
	}
	return missing
}
