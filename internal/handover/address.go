package handover

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// streamsFrom goes by addresses, and says no when in doubt.
func (h *handover) streamsFrom(ctx context.Context, view standbyView, p *proxy) bool {
	sender := view.receiver
	switch {
	case !sender.streaming || sender.port != strconv.Itoa(int(p.host.Port)):
		return false
	case isLocal(sender.host): // which means the standby's host, and perhaps not ours
		return isLocal(h.standby.host.Name) && sameHost(ctx, sender.host, p.host.Name)
	}
	return sameHost(ctx, sender.host, p.host.Name)
}

func isLocal(host string) bool {
	return host == "localhost" || strings.HasPrefix(host, "/") || net.ParseIP(host).IsLoopback()
}

func sameHost(ctx context.Context, a, b string) bool {
	if a == b {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	as, _ := net.DefaultResolver.LookupHost(ctx, a) // no addresses are no match
	bs, _ := net.DefaultResolver.LookupHost(ctx, b)
	return slices.ContainsFunc(as, func(address string) bool { return slices.Contains(bs, address) })
}
