package groupsim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/ballot"
)

// reign is one server's time as a primary. No proxy or handover sees it.
type reign struct {
	server *server
	ballot ballot.Ballot
	// began is the server's WAL when it was promoted.
	began walCopy
	// returned is its WAL up to the last commit that returned.
	returned string
}

// newestReign goes by ballot, since an earlier handover's heir may be promoted late.
func (w *world) newestReign() *reign {
	return slices.MaxFunc(w.reigns, func(a, b *reign) int { return cmp.Compare(a.ballot, b.ballot) })
}

// checkCommits requires each heir to have begun with every commit that has returned
// under a lower ballot, before or since. So of two primaries only the newer can commit anything new.
func (w *world) checkCommits() {
	for _, older := range w.reigns {
		for _, newer := range w.reigns {
			if newer.ballot <= older.ballot || strings.HasPrefix(newer.began.records, older.returned) {
				continue
			}
			if newer.returned != "" {
				w.fail("two primaries both commit: %s and %s", older.server.name, newer.server.name)
			}
			w.fail("a commit that returned on %s is not on the heir %s", older.server.name, newer.server.name)
		}
	}
}
