package prefetch

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	queryTimeout = 10 * time.Second
	maxMessage   = 1 << 20

	// Any role may run these.
	identifyQuery = `select s.system_identifier, pg_catalog.current_setting('server_version_num'), s.catalog_version_no,
		i.database_block_size, i.blocks_per_segment, i.bytes_per_wal_segment, i.wal_block_size,
		pg_catalog.current_setting('port'), pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::pg_catalog.int8
		from pg_catalog.pg_control_system() s, pg_catalog.pg_control_init() i`
	replayQuery = `select pg_catalog.pg_last_wal_replay_lsn(),
		case when pg_catalog.pg_is_in_recovery() then pg_catalog.pg_is_wal_replay_paused() end`
	replayStatement = "replay"
)

var errWrongData = errors.New("wrong pgdata")

// cluster says where a server's files are and how they are cut.
type cluster struct {
	dir                      string
	version, catalogVersion  int
	blockSize, blocksPerFile int64
	layout                   wal.Layout
}

type standby struct{ *pgclient.Conn }

func connect(ctx context.Context, conninfo connstring.Conninfo, host connstring.Host) (standby, error) {
	config, err := conninfo.Config(host)
	if err != nil {
		return standby{}, err
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "walproxy prefetch"
	}
	config.MaxProtocolMessageBodyLen = maxMessage
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pgclient.Connect(ctx, host, config)
	return standby{conn}, err
}

// identify fails with errWrongData unless the server runs in dir.
func (s standby) identify(ctx context.Context, dir string) (cluster, error) {
	// Read between the login and the query, these can only be of this life of the server.
	systemID, unreadable := readSystemID(dir)
	port, started := readPostmaster(dir)

	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var values [9]int64
	row, err := s.Row(ctx, identifyQuery, len(values))
	for i := 0; i < len(values) && err == nil; i++ {
		values[i], err = strconv.ParseInt(string(row[i]), 10, 64)
	}
	if err != nil {
		return cluster{}, fmt.Errorf("cannot identify %s: %w", s.Host, cmp.Or(errors.Unwrap(err), err))
	}
	c := cluster{
		dir: dir, version: int(values[1] / 10000), catalogVersion: int(values[2]), blockSize: values[3], blocksPerFile: values[4],
		layout: wal.Layout{SystemID: uint64(values[0]), SegmentSize: values[5], PageSize: values[6]},
	}
	// The server notes its start a little after it writes the file.
	const startSlack = 300
	switch sinceFile := values[8] - started; {
	case unreadable != nil:
		return c, unreadable
	case systemID != c.layout.SystemID:
		return c, fmt.Errorf("%w: %s holds the cluster with system identifier %d, and conninfo leads to another, %d",
			errWrongData, dir, systemID, c.layout.SystemID)
	case port != values[7] || sinceFile < -startSlack || sinceFile > startSlack:
		return c, fmt.Errorf("%w: %s is of the same cluster, but its postmaster.pid shows that %s does not run in it", errWrongData, dir, s.Host)
	case c.layout.Validate() != nil || c.blockSize < 1<<10 || c.blockSize > 32<<10 || c.blocksPerFile < 1:
		return c, fmt.Errorf("%s reports impossible sizes", s.Host)
	}
	_, err = s.Prepare(ctx, replayStatement, replayQuery, nil)
	return c, err
}

func readSystemID(dir string) (uint64, error) {
	head, err := readHead(filepath.Join(dir, "global", "pg_control"), 8)
	if err == nil && len(head) < 8 {
		err = errors.New("global/pg_control is truncated")
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %s is not a PostgreSQL data directory that this user can read: %w", errWrongData, dir, err)
	}
	return binary.LittleEndian.Uint64(head), nil
}

// readPostmaster returns zeros if no server runs in dir.
func readPostmaster(dir string) (port, started int64) {
	head, _ := readHead(filepath.Join(dir, "postmaster.pid"), 8<<10)
	if lines := strings.Split(string(head), "\n"); len(lines) > 3 {
		started, _ = strconv.ParseInt(lines[2], 10, 64)
		port, _ = strconv.ParseInt(lines[3], 10, 64)
	}
	return port, started
}

func readHead(path string, most int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, most))
}

// replay is where recovery stands. Its state is idle, paused or primary.
type replay struct {
	at    wal.LSN
	state state
}

func (s standby) replay(ctx context.Context) (replay, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	result := s.ExecPrepared(ctx, replayStatement, nil, nil, nil).Read()
	if result.Err == nil && (len(result.Rows) != 1 || len(result.Rows[0]) != 2) {
		result.Err = errors.New("the reply is malformed")
	}
	if result.Err != nil {
		return replay{}, fmt.Errorf("cannot read the replay position: %w", result.Err)
	}
	position, isPaused := result.Rows[0][0], result.Rows[0][1]
	if isPaused == nil {
		return replay{state: primary}, nil
	}
	at, err := wal.ParseLSN(string(position))
	if string(isPaused) == "t" {
		return replay{at, paused}, err
	}
	return replay{at, idle}, err
}
