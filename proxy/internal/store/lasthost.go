package store

import (
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
)

const lastHostFile = "last-host"

// LastHost is the host that the log last streamed from, or "" if that is not known.
func (s *Store) LastHost() string {
	if host := s.lastHost.Load(); host != nil {
		return *host
	}
	return ""
}

// loadLastHost does without a file that is missing, as from a release that kept none, or damaged.
func (s *Store) loadLastHost() {
	var host string
	if err := disk.ReadRecord(s.Dir, lastHostFile, &host); err != nil {
		s.logger.Debug("the host last followed is not known", zap.Error(err))
		return
	}
	s.lastHost.Store(&host)
}

// SetLastHost stores the host if it has changed. It needs the follower's turn.
func (s *Store) SetLastHost(host string) error {
	if host == s.LastHost() {
		return nil
	}
	if err := disk.WriteRecord(s.Dir, lastHostFile, host); err != nil {
		return err
	}
	s.lastHost.Store(&host)
	return nil
}
