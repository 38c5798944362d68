package testbed

import (
	"encoding/json"
	"fmt"
)

// ArchiveStatus is the archive's part of a proxy's /status.
type ArchiveStatus struct {
	Destination  string   `json:"destination"`
	Archived     Position `json:"archived_lsn"`
	LagBytes     int64    `json:"lag_bytes"`
	Files        int      `json:"files"`
	Failures     int      `json:"failures"`
	Error        string   `json:"error"`
	ServedBytes  int64    `json:"served_bytes"`
	ReadFailures int      `json:"read_failures"`
	Corrupt      []string `json:"corrupt"`
	Gaps         []struct {
		From Position `json:"from_lsn"`
		To   Position `json:"to_lsn"`
	} `json:"gaps"`
}

// Archive fetches the archive's status, which is zero without one.
func (p *Proxy) Archive() ArchiveStatus {
	p.bed.Helper()
	text, err := p.Get("/status")
	p.bed.Must(err)
	var doc struct{ Archive ArchiveStatus }
	p.bed.Must(json.Unmarshal([]byte(text), &doc))
	return doc.Archive
}

// WaitForArchive waits for a status of the archive that meets condition, and returns it.
func (p *Proxy) WaitForArchive(description string, condition func(ArchiveStatus) bool) (s ArchiveStatus) {
	p.bed.Helper()
	p.bed.Eventually(description, func() error {
		if s = p.Archive(); !condition(s) {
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
