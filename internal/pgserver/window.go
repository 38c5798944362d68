package pgserver

import (
	"strconv"

	"github.com/walproxy/walproxy/protocol"
)

// EarlyWindow is how much early WAL the client has opted in to: none, unless it is a walproxy.
func (c *Conn) EarlyWindow() int64 {
	window, _ := strconv.ParseInt(c.Params[protocol.ParamWindow], 10, 32) // a stock client sends nothing
	return max(0, window)
}

// WantsHorizon reports a walproxy that would acknowledge early WAL.
func (c *Conn) WantsHorizon() bool {
	return c.EarlyWindow() > 0 && c.Params[protocol.ParamAhead] == "on"
}
