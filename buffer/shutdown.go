package buffer

import (
	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/wal"
)

// Shutdown returns how far this connection has confirmed the log if the last
// record there is a shutdown checkpoint, and otherwise zero. A primary stops once
// it hears of that position. Asked after Reportable, it misses none that was returned.
func (f *Feed) Shutdown() pglogrepl.LSN {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	return f.shutdown
}

// findShutdown returns end if a shutdown checkpoint ends there, or zero. It needs writeMu.
func (f *Feed) findShutdown(end lsn) lsn {
	if end <= f.mustMatch { // an earlier life's: a primary that is stopping takes no new connection
		return 0
	}
	l := f.log
	tail := l.shutdownTail[:min(wal.ShutdownReach, end-f.start)]
	// These bytes have just been written or compared, and a fault in them will meet their other readers.
	if l.writerReader.read(tail, end-lsn(len(tail))) != nil || !l.layout.EndsInShutdown(tail, end) {
		return 0
	}
	return end
}
