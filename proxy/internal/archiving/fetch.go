package archiving

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// proofTimeout bounds the login to a server and the proof of its history, and copyTimeout one segment.
	proofTimeout = 10 * time.Second
	copyTimeout  = 2 * time.Minute
)

// fetcher gets old segments for the archive from the group's proxies and the upstream's hosts.
// It uses no slot and reports no position, so no commit can return through it.
type fetcher struct {
	settings *settings.Live
	store    *store.Store
	log      *store.Log
	// latest gave the last segment and is asked first, so that a dead server costs one timeout and not one a segment.
	latest connstring.Host
}

type server struct {
	conninfo connstring.Conninfo
	host     connstring.Host
}

// fetch is an archive.Fetch.
func (f *fetcher) fetch(ctx context.Context, timeline uint32, segment wal.Range, into *os.File) error {
	var refusals []string
	for _, from := range f.servers() {
		err := f.fetchFrom(ctx, from, timeline, segment, io.NewOffsetWriter(into, 0))
		if err == nil {
			f.latest = from.host
			return nil
		}
		refusals = append(refusals, fmt.Sprintf("%s: %v", from.host, err))
	}
	return fmt.Errorf("no server gave it (%s)", strings.Join(refusals, "; "))
}

// servers has the proxies before the upstream's hosts, which have other work.
func (f *fetcher) servers() (servers []server) {
	add := func(s server) {
		if s.host == f.latest {
			servers = append([]server{s}, servers...)
		} else {
			servers = append(servers, s)
		}
	}
	file := f.settings.Get()
	for _, member := range file.Members {
		if host, err := member.OnlyHost(); err == nil {
			add(server{member, host})
		}
	}
	for _, host := range file.Hosts {
		add(server{file.Conninfo(), host})
	}
	return servers
}

func (f *fetcher) fetchFrom(ctx context.Context, from server, timeline uint32, segment wal.Range, out io.Writer) error {
	setup, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	params := map[string]string{"application_name": "walproxy archive"}
	conn, err := pgclient.Dial(setup, from.conninfo, from.host, params)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := f.prove(setup, conn, segment.To); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	isKept, err := conn.CopyWAL(ctx, timeline, segment, out)
	if err == nil && !isKept {
		return errors.New("it no longer has it")
	}
	return err
}

// prove makes sure that a server's WAL up to a position, which is not after the log's oldest, is of the
// log's history. Equal timelines do not show that, but a record that both have after that position does.
func (f *fetcher) prove(ctx context.Context, conn *pgclient.Conn, upTo wal.LSN) error {
	ours := f.store.Lineage()
	theirs, err := lineage.Examine(ctx, conn)
	if err != nil {
		return err
	}
	shared := min(ours.Confirmed, theirs.Flushed)
	if at, parted := ours.History.Parting(theirs.History); parted {
		shared = min(shared, at)
	}
	switch {
	case theirs.SystemID != ours.SystemID:
		return errors.New("it is another cluster")
	case shared < upTo:
		return fmt.Errorf("it shares this log's history only up to %s", shared)
	}
	witness, err := f.log.Witness(ctx, shared)
	if err != nil {
		return err
	}
	verdict, err := f.log.WAL().CompareRange(ctx, theirs.DigestOver(conn), witness)
	isCompared := verdict == lineage.Same && witness.From < witness.To
	switch {
	case err != nil:
		return err
	case verdict == lineage.Differs:
		return errors.New("its WAL differs from this log's")
	case !isCompared && ours.LastHost != conn.Host.String():
		return errors.New("it has no WAL in common with this log, by which to tell its history")
	}
	return nil
}
