// Package pgdata reads who a PostgreSQL data directory belongs to, without asking its server.
package pgdata

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// SystemID returns the cluster's system identifier, with which pg_control begins.
func SystemID(dir string) (uint64, error) {
	const size = 8
	head, err := readHead(filepath.Join(dir, "global", "pg_control"), size)
	if err != nil {
		return 0, err
	}
	if len(head) < size {
		return 0, errors.New("global/pg_control is truncated")
	}
	return binary.LittleEndian.Uint64(head), nil
}

// Postmaster returns the port of the server that runs in dir, and its start in
// Unix seconds. Both are zero if none does.
func Postmaster(dir string) (port, started int64) {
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
