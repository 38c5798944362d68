package proxy

import (
	"time"

	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/status"
)

func (s *Server) status() status.Proxy {
	// Read first, so that it cannot seem ahead of the positions that bound it.
	acknowledged := lsn(s.acker.acknowledged.Load())
	doc := status.Proxy{
		Ready: s.ready() == nil, Upstream: s.follower.status(), Tap: s.follower.tapStatus(), Feedback: s.feedback.status(),
		Quorum:  describeQuorum(s.settings.Load().rule, s.streams.candidates(nil)),
		Clients: []status.Client{}, Slots: s.slots.status(), Losses: []status.Loss{}, Damage: []string{},
		Logins: daemon.Logins(s.front), Reload: s.daemon.LastReload(),
		Archive: s.archive.status(), IO: status.IO{RingHitRate: s.io.HitRate(), Operations: s.io.Rows()},
	}
	for _, stream := range s.streams.all() {
		doc.Clients = append(doc.Clients, stream.status())
	}
	file := s.settings.Load()
	doc.Upstream.Slot, doc.Disk.MaxWALBytes = file.Upstream.Slot, int64(file.Buffer.MaxSize)
	doc.Disk.FreeBytes, doc.Disk.SizeBytes, _ = s.dir.Space() // the rest is worth showing without
	log := s.log.Load()
	if log == nil {
		return doc
	}
	state := log.State()
	doc.SystemID, doc.Timeline, doc.Fenced = log.Layout().SystemID, state.Timeline, state.Fenced
	doc.Received, doc.Durable, doc.Confirmed = status.LSN(state.Received), status.LSN(state.Durable), status.LSN(state.Confirmed)
	doc.Mark, doc.Oldest, doc.Released = status.LSN(state.Mark), status.LSN(state.Oldest), status.LSN(state.Released)
	doc.Acknowledged = status.LSN(acknowledged)
	doc.ConfirmedBytes, doc.EarlyBytes = state.ConfirmedBytes, state.EarlyBytes
	doc.RetractedBytes, doc.Retractions = state.RetractedBytes, state.Retractions
	doc.Disk.WALBytes = int64(log.Layout().NextSegment(state.Received) - state.Oldest)
	s.addLags(&doc)
	doc.Damage = append(doc.Damage, log.Damage()...)
	for _, loss := range log.Losses() {
		doc.LostCommits += loss.Commits
		doc.Losses = append(doc.Losses, status.Loss{
			Timeline: loss.Timeline, From: status.LSN(loss.From), To: status.LSN(loss.To), Commits: loss.Commits, Directory: s.dir.Path(loss.Directory()),
		})
	}
	return doc
}

// addLags measures clients and slots against the document's confirmed position.
func (s *Server) addLags(doc *status.Proxy) {
	now := s.io.Now()
	lag := func(at status.LSN) *status.Lag {
		switch {
		case at == 0:
			return nil
		case at >= doc.Confirmed:
			return &status.Lag{}
		}
		return &status.Lag{Bytes: uint64(doc.Confirmed - at), Seconds: s.timings.age(lsn(at), now).Round(time.Microsecond).Seconds()}
	}
	for i := range doc.Clients {
		c := &doc.Clients[i]
		c.SentLag, c.WriteLag, c.FlushLag, c.ReplayLag = lag(c.Sent), lag(c.Write), lag(c.Flush), lag(c.Replay)
	}
	for i, slot := range doc.Slots {
		if slot.Restart != 0 {
			doc.Slots[i].RetainedBytes = lag(slot.Restart).Bytes
		}
	}
}
