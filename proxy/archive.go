package proxy

import (
	"context"

	"github.com/walproxy/walproxy/internal/status"
)

// archiving is the proxy's side of the archive.
type archiving struct{}

// openArchive is called with the data directory locked, before any client is served.
func (s *Server) openArchive() error { return nil }

// run is started once there is a log. An error stops the proxy.
func (a *archiving) run(context.Context) error { return nil }

// status is nil without an archive.
func (a *archiving) status() *status.Archive { return nil }

// streamSource is where a stream's copied bytes come from.
type streamSource struct{}

// read fills p with bytes of the reader's last step.
func (*streamSource) read(s *stream, p []byte, at lsn) error { return s.reader.Read(p, at) }

// close is called when the stream has sent its last.
func (*streamSource) close() {}
