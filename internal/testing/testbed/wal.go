package testbed

import (
	"fmt"

	"github.com/jackc/pglogrepl"
)

const withoutStandbys = "set synchronous_commit = local; "

// Flushed returns a primary's flush position, which may be inside a record.
func (s *Postgres) Flushed() pglogrepl.LSN {
	s.bed.Helper()
	return s.LSN("select pg_current_wal_flush_lsn()")
}

// Barrier flushes all earlier WAL, and returns the end of a record beyond it: a
// position that every follower can reach. It waits for no standby.
func (s *Postgres) Barrier() pglogrepl.LSN {
	s.bed.Helper()
	return s.LSN(withoutStandbys + "select pg_logical_emit_message(true, 'testbed', '')")
}

// WriteWAL flushes this many megabytes of WAL that change no table, and returns
// the end of its last message. It waits for no standby.
func (s *Postgres) WriteWAL(megabytes int) pglogrepl.LSN {
	s.bed.Helper()
	return s.LSN(withoutStandbys + fmt.Sprintf(`select max(pg_logical_emit_message(true, 'testbed', repeat(filler, 32)))
		from (select repeat(md5(random()::text), 32) filler from generate_series(1, %d)) fillers`, megabytes*32))
}

// SwitchWAL finishes the current segment, and returns a Barrier in the next.
func (s *Postgres) SwitchWAL() pglogrepl.LSN {
	s.bed.Helper()
	s.SQL("select pg_switch_wal()")
	return s.Barrier()
}

// SegmentName returns the name of the file that holds the byte before lsn, on a
// primary's current timeline.
func (s *Postgres) SegmentName(lsn pglogrepl.LSN) string {
	s.bed.Helper()
	return s.SQL(fmt.Sprintf("select pg_walfile_name('%s')", lsn-1))
}

// CatchUp waits until a standby has replayed all that primary has done so far.
func (s *Postgres) CatchUp(primary *Postgres) {
	s.bed.Helper()
	s.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", primary.Barrier()))
}
