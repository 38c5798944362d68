package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Repair checks the whole data directory, mends what would stop Run, and
// describes both on out. It deletes nothing. Call it instead of Run.
func (s *Server) Repair(ctx context.Context, out io.Writer) error {
	l := s.current.Load()
	lock, err := l.store.Dir.Lock()
	if err != nil {
		return fmt.Errorf("stop the proxy first: %w", err)
	}
	defer lock.Close()
	l.roster.Load()
	foundDamage := false
	with := buffer.RepairOptions{
		Aside: disk.NewAside(l.store.Dir, "set-aside", "repair"),
		Report: func(damage error, outcome string) {
			foundDamage = true
			fmt.Fprintf(out, "%v\n  %s\n", damage, outcome)
		},
		FetchHistory: func(timeline uint32) []byte { return fetchHistory(ctx, s.settings.Get(), timeline) },
	}
	summary, err := mend(l.store, with)
	if dir, names := with.Aside.Kept(); len(names) > 0 {
		fmt.Fprintf(out, "Kept as they were in %s: %s\n", dir, strings.Join(names, ", "))
	}
	if err != nil {
		return err
	}
	if !foundDamage {
		fmt.Fprintln(out, "Found no damage.")
	}
	fmt.Fprintln(out, summary)
	return nil
}

// mend repairs the log, and then the proxy's own files beside it.
func mend(dataDir *store.Store, with buffer.RepairOptions) (summary string, err error) {
	if err := dataDir.MendFormer(with); err != nil {
		return "", err
	}
	options := dataDir.Options()
	options.Logger = zap.NewNop()
	state, err := buffer.Repair(options, with)
	if errors.Is(err, buffer.ErrEmpty) {
		summary = fmt.Sprintf("There is no log in %s. The proxy will start a new one.", dataDir.Dir)
		return summary, slots.SetFileAside(with.Aside)
	}
	if err != nil {
		return "", err
	}
	if err := slots.MendFile(dataDir.Dir, state.Oldest, with); err != nil {
		return "", err
	}
	if err := dataDir.MendCluster(with); err != nil {
		return "", err
	}
	return fmt.Sprintf("The proxy can start. Timeline %d has WAL from %s, confirmed up to %s and held up to %s.",
		state.Timeline, state.Oldest, state.Confirmed, state.Received), nil
}

// fetchHistory asks each upstream host in turn.
func fetchHistory(ctx context.Context, file *settings.Settings, timeline uint32) []byte {
	for _, host := range file.Hosts {
		if content := fetchHistoryFrom(ctx, file, host, timeline); content != nil {
			return content
		}
	}
	return nil
}

// fetchHistoryFrom returns nil for a host that cannot answer, which is only a source less.
func fetchHistoryFrom(ctx context.Context, file *settings.Settings, host connstring.Host, timeline uint32) []byte {
	ctx, cancel := context.WithTimeout(ctx, file.Upstream.Timeout)
	defer cancel()
	conn, err := pgclient.Dial(ctx, file.Conninfo(), host, map[string]string{"application_name": "walproxy repair"})
	if err != nil {
		return nil
	}
	defer conn.Close()
	content, _ := conn.HistoryFile(ctx, timeline)
	return content
}
