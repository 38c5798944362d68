package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	createLedger = "create table ledger (id bigint primary key)"

	writersPerNode = 4
	meanThinkTime  = 40 * time.Millisecond
	retryInterval  = 250 * time.Millisecond
)

// ledger is the workload. It writes to every node that will take a write, so a
// deposed primary is tried too, and records each commit that returns.
type ledger struct {
	cancel  context.CancelFunc
	writers sync.WaitGroup
	lastID  atomic.Int64

	mu       sync.Mutex
	returned []commit
}

type commit struct {
	id   int64
	node *node
	at   time.Time
}

func startLedger(nodes []*node) *ledger {
	ctx, cancel := context.WithCancel(context.Background())
	l := &ledger{cancel: cancel}
	for _, n := range nodes {
		for range writersPerNode {
			l.writers.Go(func() {
				for sleep(ctx, retryInterval) {
					l.write(ctx, n)
				}
			})
		}
	}
	return l
}

// write commits until its connection fails.
func (l *ledger) write(ctx context.Context, n *node) {
	conn, err := pgconn.Connect(ctx, n.SuperuserConninfo())
	if err != nil {
		return
	}
	defer conn.Close(ctx)
	for conn.ParameterStatus("in_hot_standby") == "on" {
		if !sleep(ctx, retryInterval) || conn.Ping(ctx) != nil {
			return
		}
	}
	for sleep(ctx, rand.N(2*meanThinkTime)) {
		id := l.lastID.Add(1)
		padding := rand.N(300)
		if rand.N(100) == 0 { // a record of many pages, which a crash can tear
			padding = rand.N(300_000)
		}
		statements := fmt.Sprintf(`insert into ledger values (%d);
			select pg_logical_emit_message(true, 'soak', repeat('%[1]d', %d / length('%[1]d')))`, id, padding)
		if err := conn.Exec(ctx, statements).Close(); err != nil {
			return
		}
		l.mu.Lock()
		l.returned = append(l.returned, commit{id, n, time.Now()})
		l.mu.Unlock()
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (l *ledger) stop() {
	l.cancel()
	l.writers.Wait()
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.returned)
}

// since returns the commits after the first so many.
func (l *ledger) since(count int) []commit {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.returned[count:])
}
