package session

// A backup of a standby starts at that standby's last restartpoint, which may lie
// before the log's oldest WAL. The upstream still has that WAL, so the proxy
// passes it on, unstored, to the backup's own stream and to a server restored from it.

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// lifeSignInterval is how often a fetch tells the upstream that it is still reading.
const lifeSignInterval = 500 * time.Millisecond

// backupStarts spans the WAL that had been written already when relayed backups began, and that they need.
// Behind a primary it stays empty, since a backup there begins with a new checkpoint.
type backupStarts struct {
	mu   sync.Mutex
	span wal.Range
}

func (b *backupStarts) add(needed wal.Range) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.span != (wal.Range{}) {
		needed = wal.Range{From: min(needed.From, b.span.From), To: max(needed.To, b.span.To)}
	}
	b.span = needed
}

func (b *backupStarts) has(at wal.LSN) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.span.From <= at && at < b.span.To
}

// fetch reads, for one stream, what the log lacks from the upstream. All of it lies below confirmed.
type fetch struct {
	session  *session
	timeline uint32

	stream *pgclient.Stream // nil until needed
	// unread is what has come and has not been taken, and next is its position.
	unread   []byte
	next     wal.LSN
	signedAt time.Time
	failed   bool
}

// read reports whether it has filled p. Once it has not, the stream is left to the archive.
func (f *fetch) read(ctx context.Context, p []byte, at wal.LSN) bool {
	if f.failed {
		return false
	}
	wasOpen := f.stream != nil
	err := f.fill(ctx, p, at)
	if err != nil && wasOpen { // the upstream gives up on a fetch whose client stalls
		f.close()
		err = f.fill(ctx, p, at)
	}
	f.failed = err != nil
	if f.failed && ctx.Err() == nil {
		f.session.logger.Warn("cannot get a base backup's older WAL from the upstream", zap.Error(err))
	}
	if f.failed {
		f.close()
	}
	return !f.failed
}

func (f *fetch) close() {
	if f.stream != nil {
		f.stream.Close()
		f.stream = nil
	}
}

func (f *fetch) fill(ctx context.Context, p []byte, at wal.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, f.session.Settings.Get().Upstream.Timeout)
	defer cancel()
	if f.stream == nil || f.next != at {
		f.close()
		if err := f.open(ctx, at); err != nil {
			return err
		}
	}
	defer context.AfterFunc(ctx, f.stream.Close)()
	if now := time.Now(); now.Sub(f.signedAt) >= lifeSignInterval {
		f.signedAt = now
		_ = f.stream.Send(protocol.Status{Time: now}.Append(nil)) // with no position; a failure shows in Receive
	}
	for len(f.unread) < len(p) {
		if err := f.stream.Receive(f.take); err != nil {
			return err
		}
	}
	f.unread = f.unread[copy(p, f.unread):]
	f.next += wal.LSN(len(p))
	return nil
}

func (f *fetch) open(ctx context.Context, at wal.LSN) error {
	s := f.session
	conn, err := dialForBackup(ctx, s.Upstream, s.Settings.Get().Conninfo())
	if err != nil {
		return err
	}
	defer conn.Close() // unless the stream has taken it over
	// As pg_basebackup's own slot would, this keeps the next restartpoint from removing the WAL.
	reserve := fmt.Sprintf("CREATE_REPLICATION_SLOT walproxy_backup_%d TEMPORARY PHYSICAL RESERVE_WAL", conn.PID())
	if _, err := conn.Row(ctx, reserve, 1); err != nil {
		s.logger.Warn("no slot upstream keeps a base backup's older WAL", zap.Error(err))
	}
	f.stream, err = conn.Start(ctx, "", at, f.timeline)
	f.unread = nil
	f.next = at
	return err
}

func (f *fetch) take(payload []byte) error {
	if payload[0] == protocol.KindKeepalive {
		return nil
	}
	var m protocol.WAL
	if err := m.Decode(payload); err != nil {
		return err
	}
	if due := f.next + wal.LSN(len(f.unread)); m.Start != due {
		return fmt.Errorf("the upstream sent WAL at %s where %s was due", m.Start, due)
	}
	f.unread = append(f.unread, m.Data...)
	return nil
}
