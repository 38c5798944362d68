package proxy

import (
	"context"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/pgserver"
)

func init() {
	consoleCommands = append(consoleCommands, consoleCommand{
		name: "RELOAD", help: "Read the configuration file again, and list the changed keys that need a restart", run: reloadCommand,
	})
}

// Reload reads the config file again, logs the outcome, and drops no
// connection. Keys that need a restart keep their running values, and after an
// error nothing has changed. It may be called at any time.
func (s *Server) Reload() error {
	_, err := s.daemon.Reload(s.applyFile)
	return err
}

func (s *Server) applyFile(file *config.Run) error {
	loaded, err := deriveSettings(file)
	if err != nil {
		return err
	}
	s.settings.Store(loaded)
	s.front.SetPolicy(loaded.policy)
	// Commits may be waiting for a quorum that is no longer asked for.
	s.streams.regroup(func(all []*stream) []*stream { return all })
	s.acker.update()
	return nil
}

func reloadCommand(_ context.Context, s *Server, _ []string) (table, error) {
	keys, err := s.daemon.Reload(s.applyFile)
	if err != nil {
		return table{}, &pgserver.Error{Code: "F0000", Message: err.Error(), Hint: "Nothing has changed."}
	}
	result := table{columns: []pgserver.Column{pgserver.Text("needs_restart")}}
	for _, key := range keys {
		result.rows = append(result.rows, []any{key})
	}
	return result, nil
}
