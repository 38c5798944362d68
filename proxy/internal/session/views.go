package session

import (
	"errors"
	"io"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/proxy/internal/views"
)

var errLeftBehind = errors.New("the proxy has followed a promotion since this session began")

// inputOf returns what a pass-through client sends, as the upstream should get it.
//
// The input ends at a query for the views that comes after a promotion. A standby's conninfo
// does not change then, so it would go on copying the slots of a deposed primary that still runs.
func (h *Handler) inputOf(conn *pgserver.Conn, logger *zap.Logger) io.Reader {
	if !conn.User.MergeViews {
		return conn.Reader()
	}
	timeline := h.Store.Lineage().History.Timeline // zero until there is a log
	return views.Merge(conn.Reader(), func() (views.Rows, error) {
		doc := h.Status()
		if timeline != 0 && doc.Timeline != timeline {
			logger.Info("ending a pass-through session", zap.Error(errLeftBehind))
			return views.Rows{}, errLeftBehind
		}
		timeline = doc.Timeline
		rule := h.Settings.Get().Rule
		return views.Rows{Slots: doc.Slots, Clients: doc.Clients, Rule: rule, Reader: conn.User.Name}, nil
	})
}
