package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"strconv"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
)

// instance lets a handover tell one proxy under two names from two proxies.
var instance = rand.Text()

func init() {
	consoleCommands = append(consoleCommands,
		logCommand("SHOW FENCE", "", "What a handover would find here", showFence),
		logCommand("FENCE", "timeline", "Leave the upstream, and acknowledge nothing up to this timeline; for walproxy handover", fenceCommand),
		logCommand("RELEASE", "application_name end_lsn", "Send the held tail to one standby; for walproxy handover", releaseCommand),
		logCommand("DIGEST", "from_lsn to_lsn", "Sum up a range of WAL; for walproxy handover", digestCommand),
	)
}

// logCommand is a console command that a proxy without a log refuses.
func logCommand(name, arguments, help string, run func(context.Context, *Server, *buffer.Log, []string) (table, error)) consoleCommand {
	return consoleCommand{name: name, arguments: arguments, help: help, run: func(ctx context.Context, s *Server, given []string) (table, error) {
		log := s.log.Load()
		if log == nil {
			return table{}, pgserver.Errorf("55000", "this proxy has never reached its upstream, and holds no WAL")
		}
		return run(ctx, s, log, given)
	}}
}

func showFence(_ context.Context, _ *Server, log *buffer.Log, _ []string) (table, error) {
	state, layout := log.State(), log.Layout()
	var history []byte
	if state.Timeline > 1 {
		var err error
		if history, err = log.HistoryFile(state.Timeline); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return table{}, storeError(err)
		}
	}
	text, number := pgserver.Text, pgserver.Int8
	return table{
		columns: []pgserver.Column{
			text("instance"), text("system_id"), number("timeline"), number("newest_timeline"), text("fenced"),
			text("oldest_lsn"), text("confirmed_lsn"), text("vouched_lsn"), text("received_lsn"), text("history"),
		},
		rows: [][]any{{
			instance, layout.SystemID, state.Timeline, state.NewestTimeline, strconv.FormatBool(state.Fenced),
			state.Oldest, state.Confirmed, state.Vouched, state.Received, string(history),
		}},
	}, nil
}

func fenceCommand(ctx context.Context, s *Server, log *buffer.Log, arguments []string) (result table, err error) {
	number, err := strconv.ParseUint(arguments[0], 10, 32)
	if err != nil {
		return table{}, pgserver.Errorf("22023", "%.40q is not a timeline", arguments[0])
	}
	timeline := uint32(number)
	// A command that was held up until after the promotion must not fence the new primary.
	refuseLate := func() error {
		if newest := log.State().NewestTimeline; newest > timeline {
			return pgserver.Errorf("55000", "cannot fence timeline %d: this proxy has seen timeline %d", timeline, newest)
		}
		return nil
	}
	if err := refuseLate(); err != nil {
		return table{}, err
	}
	err = s.follower.whilePaused(func() (err error) {
		if err := refuseLate(); err != nil {
			return err
		}
		defer s.streams.announce(false) // a torn tail may have been retracted
		if err := log.Fence(timeline); err != nil {
			return storeError(err)
		}
		s.follower.setHalt(nil)
		s.logger.Warn("fenced by a handover", zap.Uint32("timeline", timeline), zap.Stringer("received_lsn", log.State().Received))
		result, err = showFence(ctx, s, log, nil)
		return err
	})
	return result, err
}

// releaseCommand takes the end that the caller has checked, so that no other tail can leave in its place.
func releaseCommand(_ context.Context, s *Server, log *buffer.Log, arguments []string) (table, error) {
	name := arguments[0]
	end, err := parsePosition(arguments[1])
	switch {
	case err != nil:
		return table{}, err
	case name == "":
		return table{}, pgserver.Errorf("22023", "the standby's application_name is empty")
	}
	check := func() error {
		switch state := log.State(); {
		case !state.Fenced:
			return pgserver.Errorf("55000", "this proxy is not fenced")
		case state.Received != end:
			return pgserver.Errorf("55000", "this proxy's WAL ends at %s, not at %s", state.Received, end)
		}
		return nil
	}
	state := log.State()
	if err := check(); err != nil || (s.release.names(name) && max(state.Released, state.Confirmed) == end) {
		return table{}, err
	}
	return table{}, s.follower.whilePaused(func() error {
		if err := check(); err != nil {
			return err
		}
		s.release.revoke()
		if _, err := log.Release(); err != nil {
			return storeError(err)
		}
		s.release.grant(name, s.streams)
		s.logger.Warn("released the held tail to one standby", zap.String("application_name", name),
			zap.Stringer("from", log.State().Confirmed), zap.Stringer("to", end))
		return nil
	})
}

// digestCommand returns the SHA-256 of a range, and how many whole records lie in it.
func digestCommand(ctx context.Context, _ *Server, log *buffer.Log, arguments []string) (table, error) {
	from, fromErr := parsePosition(arguments[0])
	to, toErr := parsePosition(arguments[1])
	if err := cmp.Or(fromErr, toErr); err != nil {
		return table{}, err
	}
	start, timeline := log.Layout().SegmentStart(from), log.History().Timeline
	reader := log.NewReader(buffer.ReaderOptions{Timeline: timeline, Start: start, Who: iostat.Client})
	defer reader.Close()
	if state := log.State(); from > to || from < state.Oldest || to > state.Received {
		return table{}, pgserver.Errorf("22003", "%s to %s is not within this proxy's WAL, %s to %s", from, to, state.Oldest, state.Received)
	}

	sum, scanner, records := sha256.New(), wal.NewScanner(log.Layout(), timeline, start), 0
	var unparsed error
	block := make([]byte, copyStep)
	for at := start; at < to; at += copyStep {
		piece := block[:min(to-at, copyStep)]
		if err := cmp.Or(context.Cause(ctx), reader.Read(piece, at)); err != nil {
			return table{}, storeError(err)
		}
		sum.Write(piece[min(max(from, at)-at, lsn(len(piece))):])
		if unparsed == nil {
			unparsed = scanner.Feed(piece, func(record *wal.Record) bool {
				if record.Start >= from {
					records++
				}
				return true
			})
		}
	}
	row := []any{hex.EncodeToString(sum.Sum(nil)), records}
	if unparsed != nil {
		row[1] = nil
	}
	return table{columns: []pgserver.Column{pgserver.Text("sha256"), pgserver.Int8("records")}, rows: [][]any{row}}, nil
}
