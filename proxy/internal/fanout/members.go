package fanout

import "slices"

// members never changes once published, so the commit path reads it without a lock. Each list is oldest first.
type members struct {
	all, synchronous, asynchronous []*Client
	// These are those of the two kinds that take early bytes.
	synchronousEarly, asynchronousEarly []*Client
}

// listsOf returns the lists that a client belongs in.
func (m *members) listsOf(c *Client) []*[]*Client {
	kind, early := &m.asynchronous, &m.asynchronousEarly
	if c.synchronous.Load() {
		kind, early = &m.synchronous, &m.synchronousEarly
	}
	if c.early {
		return []*[]*Client{&m.all, kind, early}
	}
	return []*[]*Client{&m.all, kind}
}

// with may share its lists with m, whose readers stop short of the new client. So it is only for the latest members.
func (m *members) with(c *Client) *members {
	next := *m
	for _, list := range next.listsOf(c) {
		*list = append(*list, c)
	}
	return &next
}

func (m *members) without(c *Client) *members {
	next := *m
	for _, list := range next.listsOf(c) {
		at := slices.Index(*list, c)
		*list = slices.Concat((*list)[:at], (*list)[at+1:])
	}
	return &next
}
