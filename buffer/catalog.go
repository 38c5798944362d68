package buffer

import (
	"github.com/walproxy/walproxy/buffer/internal/format"
)

// HistoryFile returns a timeline's history file, or an error that wraps fs.ErrNotExist.
func (l *Log) HistoryFile(timeline uint32) ([]byte, error) {
	content, err := l.currentCatalog().HistoryFile(l.fs, timeline)
	return content, l.noteDamage(err)
}

func (l *Log) currentCatalog() format.Catalog {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.catalog
}

// storeCatalog needs writeMu.
func (l *Log) storeCatalog(c format.Catalog) error {
	if err := c.Store(l.fs); err != nil {
		return l.failIfSync(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catalog = c
	return nil
}
