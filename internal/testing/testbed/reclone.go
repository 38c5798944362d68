package testbed

import (
	"os"
	"path/filepath"
)

// Reclone kills a server and starts it again, on the same port and disk, as a
// standby cloned through from. Its Settings must name its upstream.
func (s *Postgres) Reclone(from Endpoint, opts ...Option) {
	b := s.bed
	b.Helper()
	s.Kill()
	b.Must(os.RemoveAll(s.DataDir))
	b.BaseBackup(s.Name, from, append(opts, Data(s.DataDir))...)
	b.WriteFile(filepath.Join(s.DataDir, "standby.signal"), "")
	if s.disk != nil {
		s.disk.sync()
	}
	s.Start()
}
