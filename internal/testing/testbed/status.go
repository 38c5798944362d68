package testbed

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/jackc/pglogrepl"
)

// Status is a proxy's /status. It is declared apart from the product's own
// type, so that renaming a field there fails the tests.
type Status struct {
	Timeline       uint32   `json:"timeline"`
	Oldest         Position `json:"oldest_lsn"`
	Mark           Position `json:"mark_lsn"`
	Received       Position `json:"received_lsn"`
	Durable        Position `json:"durable_lsn"`
	Confirmed      Position `json:"confirmed_lsn"`
	Acknowledged   Position `json:"acknowledged_lsn"`
	ConfirmedBytes int64    `json:"confirmed_bytes"`
	EarlyBytes     int64    `json:"early_bytes"`
	RetractedBytes int64    `json:"retracted_bytes"`
	LostCommits    int64    `json:"lost_commits"`

	Upstream PeerStatus     `json:"upstream"`
	Tap      PeerStatus     `json:"tap"`
	Clients  []ClientStatus `json:"clients"`
	Slots    []SlotStatus   `json:"slots"`
}

// PeerStatus describes the connection to the upstream or the tap.
type PeerStatus struct {
	State string `json:"state"`
	Error string `json:"error"`
}

// ClientStatus describes one client of a proxy.
type ClientStatus struct {
	Name        string   `json:"application_name"`
	Sent        Position `json:"sent_lsn"`
	Write       Position `json:"write_lsn"`
	Flush       Position `json:"flush_lsn"`
	Replay      Position `json:"replay_lsn"`
	MemoryBytes int64    `json:"memory_bytes"`
	DiskBytes   int64    `json:"disk_bytes"`
}

// SlotStatus describes one of a proxy's own slots.
type SlotStatus struct {
	Name        string   `json:"name"`
	Restart     Position `json:"restart_lsn"`
	Active      bool     `json:"active"`
	Temporary   bool     `json:"temporary"`
	Invalidated bool     `json:"invalidated"`
}

// Position is an LSN that JSON spells as X/X. An empty one is zero.
type Position struct{ pglogrepl.LSN }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Position) UnmarshalText(text []byte) (err error) {
	if len(text) > 0 {
		p.LSN, err = pglogrepl.ParseLSN(string(text))
	}
	return err
}

// Client returns the client with this application_name, or a zero value.
func (s Status) Client(name string) ClientStatus {
	for _, client := range s.Clients {
		if client.Name == name {
			return client
		}
	}
	return ClientStatus{}
}

// Slot returns the slot with this name, or a zero value.
func (s Status) Slot(name string) SlotStatus {
	for _, slot := range s.Slots {
		if slot.Name == name {
			return slot
		}
	}
	return SlotStatus{}
}

// A transport of our own ignores the environment's HTTP proxy.
var adminClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Get fetches a path from the admin address. Any status but 200 is an error.
func (p *Proxy) Get(path string) (string, error) {
	response, err := adminClient.Get("http://" + p.Admin.Addr() + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s of %s: %s: %s", path, p.Name, response.Status, body)
	}
	return string(body), err
}

// Status fetches /status. Every look also checks that the proxy has
// acknowledged nothing beyond what is both confirmed and durable.
func (p *Proxy) Status() Status {
	p.bed.Helper()
	body, err := p.Get("/status")
	p.bed.Must(err)
	var s Status
	p.bed.Must(json.Unmarshal([]byte(body), &s))
	if s.Acknowledged.LSN > min(s.Confirmed.LSN, s.Durable.LSN) {
		p.bed.Fatalf("%s acknowledged too much: %+v", p.Name, s)
	}
	return s
}

// WaitFor waits for a status that meets condition, and returns it.
func (p *Proxy) WaitFor(description string, condition func(Status) bool) (s Status) {
	p.bed.Helper()
	p.bed.Eventually(description+" on "+p.Name, func() error {
		p.bed.Helper()
		if !p.Running() {
			p.bed.Fatalf("waiting for %s: %s is not running", description, p.Name)
		}
		if _, err := p.Get("/healthz"); err != nil {
			return err
		}
		if s = p.Status(); !condition(s) {
			return fmt.Errorf("its status is %+v", s)
		}
		return nil
	})
	return s
}

// CatchUp waits until the proxy holds, confirmed and durable, all that primary
// has done so far.
func (p *Proxy) CatchUp(primary *Postgres) Status {
	p.bed.Helper()
	primary.Barrier()
	goal := primary.Flushed()
	return p.WaitFor("WAL up to "+goal.String(), func(s Status) bool { return min(s.Confirmed.LSN, s.Durable.LSN) >= goal })
}
