package session

import (
	"io"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/proxy/internal/views"
)

// inputOf returns what a pass-through client sends, as the upstream should get it.
func (h *Handler) inputOf(conn *pgserver.Conn) io.Reader {
	if !conn.User.MergeViews {
		return conn.Reader()
	}
	return views.Merge(conn.Reader(), func() views.Rows {
		doc := h.Status()
		return views.Rows{Slots: doc.Slots, Clients: doc.Clients, Rule: h.Settings.Get().Rule, Reader: conn.User.Name}
	})
}
