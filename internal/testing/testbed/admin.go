package testbed

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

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
// acknowledged nothing beyond what is durable, nor, unless it may do so ahead, confirmed.
func (p *Proxy) Status() Status {
	p.bed.Helper()
	body, err := p.Get("/status")
	p.bed.Must(err)
	var s Status
	p.bed.Must(json.Unmarshal([]byte(body), &s))
	unconfirmed := s.Acknowledged.LSN > s.Confirmed.LSN && s.Ahead.Mode != "ahead"
	if unconfirmed || s.Acknowledged.LSN > s.Durable.LSN {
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
		s = p.Status()
		if !condition(s) {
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
	return p.WaitFor("WAL up to "+goal.String(), func(s Status) bool {
		return min(s.Confirmed.LSN, s.Durable.LSN) >= goal
	})
}

// WaitUntilAhead commits on primary until the proxy acknowledges ahead. A tap earns that only with new WAL.
func (p *Proxy) WaitUntilAhead(primary *Postgres) {
	p.bed.Helper()
	p.WaitFor("acknowledgements ahead", func(s Status) bool {
		primary.SQL("set synchronous_commit = local; select pg_logical_emit_message(true, 'new', repeat('x', 2000))")
		return s.Ahead.Active
	})
}

// Archive fetches the archive's status, which is zero without one.
func (p *Proxy) Archive() ArchiveStatus {
	p.bed.Helper()
	return p.Status().Archive
}

// WaitForArchive waits for a status of the archive that meets condition, and returns it.
func (p *Proxy) WaitForArchive(description string, condition func(ArchiveStatus) bool) (s ArchiveStatus) {
	p.bed.Helper()
	p.bed.Eventually(description, func() error {
		s = p.Archive()
		if !condition(s) {
			return fmt.Errorf("the archive of %s is at %+v", p.Name, s)
		}
		return nil
	})
	return s
}

// ArchiveAll finishes primary's current segment, and waits until the proxy has archived it.
func (p *Proxy) ArchiveAll(primary *Postgres) ArchiveStatus {
	p.bed.Helper()
	goal := primary.Barrier()
	primary.SwitchWAL()
	return p.WaitForArchive("everything to be archived", func(s ArchiveStatus) bool { return s.Archived.LSN >= goal })
}
