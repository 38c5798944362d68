package tap

import (
	"cmp"
	"slices"

	"github.com/walproxy/walproxy/internal/status"
)

// Status is what a tap serves at /status.
type Status struct {
	SentBytes uint64   `json:"sent_bytes"`
	Clients   []Client `json:"clients"`
}

// Client is a proxy that is streaming from the tap.
type Client struct {
	ID              uint32     `json:"id"`
	ApplicationName string     `json:"application_name"`
	Address         string     `json:"address"`
	Timeline        uint32     `json:"timeline"`
	Sent            status.LSN `json:"sent_lsn"`
}

func (s *Server) status() Status {
	doc := Status{SentBytes: s.sentBytes.Load(), Clients: []Client{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream := range s.streams {
		conn := stream.conn
		doc.Clients = append(doc.Clients, Client{conn.ID, conn.ApplicationName(), conn.Address(), stream.header.Timeline, status.LSN(stream.sent.Load())})
	}
	slices.SortFunc(doc.Clients, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	return doc
}
