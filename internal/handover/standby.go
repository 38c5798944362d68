package handover

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// lockKey is the advisory lock that keeps two handovers off one standby: "walproxy" in ASCII.
const lockKey = 0x77616C70726F7879

// session keeps passwords in our statements out of the server's log and
// statistics, and undoes any settings of the role that would get in the way.
var session = map[string]string{
	"log_statement":               "none",
	"log_replication_commands":    "off",
	"log_min_error_statement":     "panic",
	"log_min_duration_statement":  "-1",
	"log_min_duration_sample":     "-1",
	"log_transaction_sample_rate": "0",
	"track_activities":            "off",
	"pg_stat_statements.track":    "none",
	"statement_timeout":           "0",
	"lock_timeout":                "0",
	"standard_conforming_strings": "on",
	"search_path":                 "pg_catalog",
}

// standby is the connection to the server that is to be promoted. It is of the
// kind that takes both SQL and replication commands, since only IDENTIFY_SYSTEM
// gives a position together with its timeline.
type standby struct {
	conninfo connstring.Conninfo
	host     connstring.Host
	// idleLimit frees the lock if the handover's host dies.
	idleLimit time.Duration
	conn      *pgclient.Conn
	// changed is set while its settings may be this handover's, or an earlier one's.
	changed bool
	// fixed says why its settings cannot be changed, if they cannot.
	fixed error
	// onlyLooks is set for a dry run, which must not hold up a real handover.
	onlyLooks bool
}

// standbyView is the standby at one moment.
type standbyView struct {
	plan.Heir
	promoted, paused bool
	// delayed is set while replay waits for a delay or a query, neither of which outlasts a promotion.
	delayed bool
	// receiver is zero unless its walreceiver has connected.
	receiver receiver
}

// receiver is a walreceiver process.
type receiver struct {
	pid, host, port, name string
	streaming             bool
}

func (s *standby) connect(ctx context.Context) error {
	config, err := pgclient.SQLConfig(s.conninfo, s.host, pgclient.SQLOptions{
		Params: map[string]string{"replication": "database", "application_name": "walproxy handover"},
	})
	if err != nil {
		return fmt.Errorf("--standby: %w", err)
	}
	s.conn, err = pgclient.Connect(ctx, s.host, config)
	if err != nil {
		return fmt.Errorf("--standby: %w", err)
	}
	switch {
	case s.conn.Role() != "":
		return fmt.Errorf("--standby: %s is a walproxy, not PostgreSQL", s.host)
	case s.conn.ParameterStatus("is_superuser") != "on":
		return fmt.Errorf("--standby: %q is not a superuser on %s, "+
			"and could neither read its WAL nor change its settings", config.User, s.host)
	}
	setup := fmt.Sprintf("set idle_session_timeout = %d;", min(s.idleLimit, 24*time.Hour).Milliseconds())
	for name, value := range session {
		setup += fmt.Sprintf("set %s = %s;", name, pgclient.Literal(value))
	}
	if _, err := s.query(ctx, "setting up the session", setup); err != nil {
		return err
	}
	if s.onlyLooks {
		return nil
	}
	lock := fmt.Sprintf("select pg_advisory_lock(%d)", lockKey)
	if _, err := s.query(ctx, "waiting for another handover to end", lock); err != nil {
		return err
	}
	left, err := s.hasChanges(ctx)
	s.changed = s.changed || left
	return err
}

func (s *standby) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

// query names its purpose in an error, and never its SQL, which may contain a password.
func (s *standby) query(ctx context.Context, purpose, sql string) ([][]string, error) {
	rows, err := s.conn.Query(ctx, sql)
	if err != nil {
		return nil, fmt.Errorf("the standby %s: %s: %w", s.host, purpose, err)
	}
	return rows, nil
}

func (s *standby) row(ctx context.Context, purpose, sql string, columns int) ([]string, error) {
	row, err := s.conn.QueryRow(ctx, sql, columns)
	if err != nil {
		return nil, fmt.Errorf("the standby %s: %s: %w", s.host, purpose, err)
	}
	return row, nil
}

const observation = `select pg_is_in_recovery(), case when pg_is_in_recovery() then pg_is_wal_replay_paused() end,
	coalesce(pg_last_wal_replay_lsn(), '0/0'), bytes_per_wal_segment, wal_block_size, pid, sender_host, sender_port,
	coalesce(substring(conninfo from ' application_name=(.*) fallback_application_name='),
		case when pid is not null then coalesce(nullif(current_setting('cluster_name'), ''), 'walreceiver') end),
	exists (select from pg_stat_activity where backend_type = 'startup'
		and (wait_event_type in ('Lock', 'BufferPin') or wait_event ~ '^Recovery(ApplyDelay|Conflict)')),
	status = 'streaming', current_setting('` + ballot.Setting + `', true)
	from pg_control_init() left join pg_stat_wal_receiver on true`

func (s *standby) observe(ctx context.Context) (view standbyView, err error) {
	// First, so that the replayed position cannot be on a later timeline than the one found below.
	row, err := s.row(ctx, "reading its state", observation, 12)
	if err != nil {
		return view, err
	}
	id, err := s.conn.Identify(ctx)
	if err == nil {
		id.History, err = s.conn.ReadHistory(ctx, id.History.Timeline)
	}
	if err != nil {
		return view, fmt.Errorf("the standby %s: %w", s.host, err)
	}
	replayed, replayedErr := wal.ParseLSN(row[2])
	segment, _ := strconv.ParseInt(row[3], 10, 64) // Validate refuses the zero
	page, _ := strconv.ParseInt(row[4], 10, 64)
	shown, _ := ballot.Parse(row[11]) // no handover wrote what does not parse
	view = standbyView{
		Heir: plan.Heir{
			Layout:      wal.Layout{SystemID: id.SystemID, SegmentSize: segment, PageSize: page},
			History:     id.History,
			Flushed:     id.Flushed,
			Replayed:    replayed,
			Ballot:      shown,
			TakesBallot: s.fixed == nil,
		},
		promoted: row[0] == "f",
		paused:   row[1] == "t",
		delayed:  row[9] == "t",
		receiver: receiver{pid: row[5], host: row[6], port: row[7], name: row[8], streaming: row[10] == "t"},
	}
	view.Digest = func(ctx context.Context, r wal.Range) (string, error) {
		file := view.History.SegmentFile(view.Layout, r.From)
		return s.digest(ctx, file, view.Layout.Offset(r.From), int64(r.To-r.From))
	}
	return view, errors.Join(replayedErr, view.Layout.Validate())
}

// digest is empty for a file that the standby no longer has.
func (s *standby) digest(ctx context.Context, file string, offset, size int64) (string, error) {
	row, err := s.row(ctx, "reading its WAL",
		fmt.Sprintf("select encode(sha256(pg_read_binary_file(%s, %d, %d, true)), 'hex')",
			pgclient.Literal("pg_wal/"+file), offset, size), 1)
	if err != nil {
		return "", err
	}
	return row[0], nil
}
