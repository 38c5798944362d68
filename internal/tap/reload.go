package tap

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// Reload reads the config file again, and logs the outcome. After an error nothing has changed.
func (s *Server) Reload() error {
	_, err := s.reloads.Run(s.logger.Logger, s.applyFile)
	return err
}

func (s *Server) applyFile() (restartKeys []string, err error) {
	file, err := config.LoadTap(s.configPath)
	if err != nil {
		return nil, err
	}
	policy, err := pgserver.NewPolicy(file.Access)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.configPath, err)
	}
	s.front.SetPolicy(policy)
	s.logger.Apply(file.Log)
	return config.KeepRunning(s.settings, file), nil
}
