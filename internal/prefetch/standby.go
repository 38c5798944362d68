package prefetch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgdata"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	queryTimeout = 10 * time.Second
	maxMessage   = 1 << 20

	// Any role may run these.
	identifyQuery = `select s.system_identifier, pg_catalog.current_setting('server_version_num'), s.catalog_version_no,
		i.database_block_size, i.blocks_per_segment, i.bytes_per_wal_segment, i.wal_block_size,
		pg_catalog.current_setting('port'),
		pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::pg_catalog.int8
		from pg_catalog.pg_control_system() s, pg_catalog.pg_control_init() i`
	replayQuery = `select pg_catalog.pg_last_wal_replay_lsn(),
		case when pg_catalog.pg_is_in_recovery() then pg_catalog.pg_is_wal_replay_paused() end`
	replayStatement = "replay"
)

var errWrongData = errors.New("wrong pgdata")

type standby struct{ *pgclient.Conn }

func connect(ctx context.Context, conninfo connstring.Conninfo, host connstring.Host) (standby, error) {
	config, err := pgclient.SQLConfig(conninfo, host, pgclient.SQLOptions{MaxMessage: maxMessage})
	if err != nil {
		return standby{}, err
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "walproxy prefetch"
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pgclient.Connect(ctx, host, config)
	return standby{conn}, err
}

// identify fails with errWrongData unless the server runs in dir. It also prepares replayQuery.
func (s standby) identify(ctx context.Context, dir string) (dataDir, error) {
	// Read between the login and the query, these can only be of this life of the server.
	systemID, unreadable := readSystemID(dir)
	port, started := pgdata.Postmaster(dir)

	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	server, err := s.describe(ctx, dir)
	if err != nil {
		return dataDir{}, fmt.Errorf("cannot identify %s: %w", s.Host, err)
	}
	// The server notes its start a little after it writes the file.
	const startSlack = 300
	switch sinceFile := server.started - started; {
	case unreadable != nil:
		return dataDir{}, unreadable
	case systemID != server.layout.SystemID:
		return dataDir{}, fmt.Errorf(
			"%w: %s holds the cluster with system identifier %d, and conninfo leads to another, %d",
			errWrongData, dir, systemID, server.layout.SystemID)
	case port != server.port || sinceFile < -startSlack || sinceFile > startSlack:
		return dataDir{}, fmt.Errorf(
			"%w: %s is of the same cluster, but its postmaster.pid shows that %s does not run in it",
			errWrongData, dir, s.Host)
	case !server.hasPossibleSizes():
		return dataDir{}, fmt.Errorf("%s reports impossible sizes", s.Host)
	}
	_, err = s.Prepare(ctx, replayStatement, replayQuery, nil)
	return server.dataDir, err
}

// description is the answer to identifyQuery.
type description struct {
	dataDir
	port    int64
	started int64 // in Unix seconds
}

func (s standby) describe(ctx context.Context, dir string) (description, error) {
	var values [9]int64
	row, err := s.QueryRow(ctx, identifyQuery, len(values))
	if err != nil {
		return description{}, err
	}
	for i, text := range row {
		values[i], err = strconv.ParseInt(text, 10, 64)
		if err != nil {
			return description{}, errors.Unwrap(err) // without the server's text
		}
	}
	files := dataDir{
		dir:            dir,
		version:        int(values[1] / 10000),
		catalogVersion: int(values[2]),
		blockSize:      values[3],
		blocksPerFile:  values[4],
		layout:         wal.Layout{SystemID: uint64(values[0]), SegmentSize: values[5], PageSize: values[6]},
	}
	return description{dataDir: files, port: values[7], started: values[8]}, nil
}

func readSystemID(dir string) (uint64, error) {
	id, err := pgdata.SystemID(dir)
	if err != nil {
		return 0, fmt.Errorf("%w: %s is not a PostgreSQL data directory that this user can read: %w",
			errWrongData, dir, err)
	}
	return id, nil
}

// replay is where recovery stands. Its state is idle, paused or primary.
type replay struct {
	at    wal.LSN
	state state
}

func (s standby) replay(ctx context.Context) (replay, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	row, err := s.PreparedRow(ctx, replayStatement, 2)
	if err != nil {
		return replay{}, fmt.Errorf("cannot read the replay position: %w", err)
	}
	position, isPaused := row[0], row[1]
	if isPaused == "" { // NULL outside recovery
		return replay{state: primary}, nil
	}
	at, err := wal.ParseLSN(position)
	if isPaused == "t" {
		return replay{at, paused}, err
	}
	return replay{at, idle}, err
}
