package prefetch

import (
	"errors"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

type state string

const (
	connecting state = "connecting"
	ahead      state = "ahead" // of replay
	idle       state = "idle"  // replay has caught up
	paused     state = "paused"
	primary    state = "primary"
)

// Status is what a prefetcher serves at /status.
type Status struct {
	State  state      `json:"state"`
	Error  string     `json:"error"`
	Replay status.LSN `json:"replay_lsn"`
	Read   status.LSN `json:"read_lsn"`
	// The WAL read and the blocks fetched that replay has yet to reach.
	WALDistance   int64 `json:"wal_distance_bytes"`
	BlockDistance int64 `json:"block_distance"`
	Counters
	Reload status.Reload `json:"reload"`
}

// Counters run from the start of the process. Each block reference is either fetched or skipped.
type Counters struct {
	Fetched uint64 `json:"fetched_blocks"`
	Skipped struct {
		Cached      uint64 `json:"cached"`
		Image       uint64 `json:"full_page_image"`
		Initialised uint64 `json:"will_init"`
		Recent      uint64 `json:"recent"`
		Missing     uint64 `json:"missing"`
		Failed      uint64 `json:"failed"`
	} `json:"skipped_blocks"`
	Reads     uint64 `json:"reads"`
	ReadBytes uint64 `json:"read_bytes"`
	Overtaken uint64 `json:"overtaken"`
}

func (s *Server) publish(replay replay, w *window) {
	doc := Status{State: replay.state, Replay: status.LSN(replay.at), Read: status.LSN(replay.at), Counters: w.counters}
	if end := w.log.end(); replay.state != primary && end > replay.at {
		doc.Read = status.LSN(end)
		doc.WALDistance = int64(end - replay.at)
		doc.BlockDistance = w.blocksAhead
		if doc.State == idle {
			doc.State = ahead
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doc = doc
}

func (s *Server) status() Status {
	reloads := s.daemon.LastReload()
	s.mu.Lock()
	defer s.mu.Unlock()
	doc := s.doc
	doc.Reload = reloads
	return doc
}

func (s *Server) ready() error {
	if doc := s.status(); doc.State == connecting {
		return errors.New("not connected to the standby: " + doc.Error)
	}
	return nil
}

func (s *Server) collect(m *metrics.Scrape) {
	doc := s.status()
	for _, state := range []state{connecting, ahead, idle, paused, primary} {
		m.Flag("prefetch_state", "What the prefetcher is doing.", doc.State == state, "state", string(state))
	}
	m.Gauge("prefetch_wal_distance_bytes", "WAL read ahead of replay.", float64(doc.WALDistance))
	m.Gauge("prefetch_block_distance", "Blocks read ahead of replay.", float64(doc.BlockDistance))
	m.Counter("prefetch_fetched_blocks_total", "Blocks that were not cached, and were fetched.", float64(doc.Fetched))
	skipped := doc.Skipped
	for reason, count := range map[string]uint64{
		"cached": skipped.Cached, "full_page_image": skipped.Image, "will_init": skipped.Initialised,
		"recent": skipped.Recent, "missing": skipped.Missing, "failed": skipped.Failed,
	} {
		m.Counter("prefetch_skipped_blocks_total", "Block references that led to no read.",
			float64(count), "reason", reason)
	}
	m.Counter("prefetch_reads_total", "Reads, each of one block or of several neighbours.", float64(doc.Reads))
	m.Counter("prefetch_read_bytes_total", "The size of those reads, with the gaps that they span.",
		float64(doc.ReadBytes))
	m.Counter("prefetch_overtaken_total", "Times that replay got ahead, and the prefetcher jumped to it.",
		float64(doc.Overtaken))
}
