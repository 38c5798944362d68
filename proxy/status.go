package proxy

import (
	"time"

	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// ownStatus lacks the problems and the group.
func (l *life) ownStatus() status.Proxy {
	// Read first, so that it cannot seem ahead of the positions that bound it.
	acknowledged := status.LSN(l.acker.Acknowledged())
	doc := status.Proxy{
		Instance:     l.store.Instance,
		Ready:        l.store.CanServe(),
		Acknowledged: acknowledged,
		Learning:     l.follower.Learning(),
		Upstream:     l.follower.Status(),
		Tap:          l.follower.TapStatus(),
		Ahead:        l.follower.AheadStatus(),
		Feedback:     l.feedback.Status(),
		Quorum:       l.acker.Quorum(),
		Learner:      true, // until there is a log that says otherwise
		Clients:      []status.Client{},
		Slots:        l.slots.Status(),
		Losses:       []status.Loss{},
		Damage:       []string{},
		Logins:       daemon.Logins(l.front),
		Reload:       l.daemon.LastReload(),
		Archive:      l.archive.Status(),
		IO:           status.IO{RingHitRate: l.store.IO.HitRate(), Operations: l.store.IO.Rows()},
		Disk:         status.Disk{MaxWALBytes: int64(l.settings.Get().Buffer.MaxSize)},
	}
	for _, client := range l.clients.All() {
		doc.Clients = append(doc.Clients, client.Status())
	}
	doc.Upstream.ApplicationName = l.settings.Get().Upstream.ApplicationName
	if cluster := l.store.Cluster(); cluster != nil {
		doc.Upstream.ServerVersion = cluster.ServerVersion()
	}
	if err := l.member.Trouble(); err != nil {
		doc.MemberError = err.Error()
	}
	doc.Refusals = l.sessions.Refusals.Stuck(doc.Clients, time.Now())
	doc.Disk.FlushHangs = l.acker.FlushHangs()
	doc.Disk.FreeBytes, doc.Disk.SizeBytes, _ = l.store.Dir.Space() // the rest is worth showing without
	if log, err := l.store.Log(); err == nil {
		addLog(&doc, log, l.store.Dir)
		addLags(&doc, l.acker.Age)
	}
	return doc
}

func addLog(doc *status.Proxy, log *store.Log, dir disk.Dir) {
	state := log.State()
	doc.SystemID = log.Layout().SystemID
	doc.Timeline = state.Timeline
	doc.Fenced = state.Fenced
	doc.Ballot = uint64(state.Standing.Followed)
	doc.Promise = uint64(state.Standing.Promise)
	doc.Learner = state.Standing.IsLearner()
	doc.Received = status.LSN(state.Received)
	doc.Durable = status.LSN(state.Durable)
	doc.Acknowledged = min(doc.Acknowledged, doc.Durable) // what was acknowledged ahead may have been retracted
	doc.Confirmed = status.LSN(state.Confirmed)
	doc.Mark = status.LSN(state.Mark)
	doc.Oldest = status.LSN(state.Oldest)
	doc.Released = status.LSN(state.Released)
	doc.ConfirmedBytes = state.ConfirmedBytes
	doc.EarlyBytes = state.EarlyBytes
	doc.RetractedBytes = state.RetractedBytes
	doc.Retractions = state.Retractions
	doc.Disk.WALBytes = int64(log.Layout().NextSegment(state.Received) - state.Oldest)
	doc.Damage = append(doc.Damage, log.Damage()...)
	for _, loss := range log.Losses() {
		doc.LostCommits += loss.LostCommits()
		doc.Losses = append(doc.Losses, status.Loss{
			Timeline:  loss.Timeline,
			From:      status.LSN(loss.From),
			To:        status.LSN(loss.To),
			Commits:   loss.Commits,
			Verdict:   string(loss.Verdict),
			Directory: dir.Path(loss.Directory()),
		})
	}
}

// addLags measures clients and slots against the document's confirmed position.
func addLags(doc *status.Proxy, age func(wal.LSN) time.Duration) {
	lag := func(at status.LSN) *status.Lag {
		switch {
		case at == 0:
			return nil
		case at >= doc.Confirmed:
			return &status.Lag{}
		}
		seconds := age(wal.LSN(at)).Round(time.Microsecond).Seconds()
		return &status.Lag{Bytes: uint64(doc.Confirmed - at), Seconds: seconds}
	}
	for i := range doc.Clients {
		c := &doc.Clients[i]
		c.SentLag = lag(c.Sent)
		c.WriteLag = lag(c.Write)
		c.FlushLag = lag(c.Flush)
		c.ReplayLag = lag(c.Replay)
	}
	for i, slot := range doc.Slots {
		if slot.Restart != 0 {
			doc.Slots[i].RetainedBytes = lag(slot.Restart).Bytes
		}
	}
}
