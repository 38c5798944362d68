package testbed

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// Insert is a small transaction that works on every Primary.
const Insert = "insert into t values (repeat('x', 100))"

// SuperuserConninfo returns a libpq string for SQL, over the Unix socket.
func (s *Postgres) SuperuserConninfo() string {
	return fmt.Sprintf("host=%s port=%d user=postgres dbname=postgres", s.bed.Dir, s.Port)
}

// SQL runs statements in a new session, and returns the last one's rows as
// psql -At prints them.
func (s *Postgres) SQL(statements string) string {
	s.bed.Helper()
	rows, err := s.TrySQL(statements)
	s.bed.Must(err)
	return rows
}

// TrySQL is SQL for statements that may fail. Any goroutine may call it.
func (s *Postgres) TrySQL(statements string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, s.SuperuserConninfo())
	if err != nil {
		return "", fmt.Errorf("%s: %w", s.Name, err)
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil {
		return "", fmt.Errorf("%s: %s: %w", s.Name, statements, err)
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		fields := make([]string, len(row))
		for i, field := range row {
			fields[i] = string(field)
		}
		lines = append(lines, strings.Join(fields, "|"))
	}
	return strings.Join(lines, "\n"), nil
}

// GoSQL starts statements that are expected to block, such as a commit.
func (s *Postgres) GoSQL(statements string) *Task {
	return s.bed.Go(statements, func() error {
		_, err := s.TrySQL(statements)
		return err
	})
}

// WaitFor waits until a query returns true.
func (s *Postgres) WaitFor(query string) {
	s.bed.Helper()
	s.bed.Eventually(fmt.Sprintf("%q on %s", query, s.Name), func() error {
		answer, err := s.TrySQL(query)
		if err == nil && answer != "t" {
			err = fmt.Errorf("the answer is %q", answer)
		}
		return err
	})
}

// LSN runs a query that returns one position.
func (s *Postgres) LSN(query string) pglogrepl.LSN {
	s.bed.Helper()
	lsn, err := pglogrepl.ParseLSN(s.SQL(query))
	s.bed.Must(err)
	return lsn
}

// Streams is pg_stat_replication without the logins that only ask a question, as a proxy's do now and then.
const Streams = "(select * from pg_stat_replication where state <> 'startup') streams"

// Walsenders returns the process ids of the server's walsenders that stream.
func (s *Postgres) Walsenders() (pids []int) {
	s.bed.Helper()
	for field := range strings.FieldsSeq(s.SQL("select pid from " + Streams)) {
		pid, err := strconv.Atoi(field)
		s.bed.Must(err)
		pids = append(pids, pid)
	}
	return pids
}

// Digest sums up every table in the public schema, for comparing servers.
func (s *Postgres) Digest() string {
	s.bed.Helper()
	var sums []string
	for table := range strings.FieldsSeq(s.SQL("select tablename from pg_tables where schemaname = 'public'")) {
		sums = append(sums, fmt.Sprintf("select '%s', count(*), sum(hashtextextended(r::text, 0)) from %[1]s r", table))
	}
	return s.SQL(strings.Join(sums, " union all ") + " order by 1")
}
