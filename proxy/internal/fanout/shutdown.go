package fanout

import "github.com/walproxy/walproxy/internal/wal"

// AskLacking names the clients that have yet to report the WAL up to end, and asks those that were sent it.
// Like a walsender that is stopping, it goes by the flush position, or by the write position if there is none.
func (set *Clients) AskLacking(end wal.LSN) (names []string) {
	for _, c := range set.All() {
		reported := c.progress()
		stored := reported.flush
		if stored == 0 {
			stored = reported.write
		}
		if !c.has(stored, end) {
			names = append(names, c.name)
		}
	}
	return names
}
