package slots

import (
	"encoding/json"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// This file is one exchange between two proxies: each sends the other a letter with its whole ledger.

// MaxLetter bounds a letter. A slot takes some 250 bytes of it.
const MaxLetter = 8 << 20

// sender is what a proxy says of itself. Unlike the ledger, it is true only while that proxy answers.
type sender struct {
	Writer   string  `json:"writer"`
	Name     string  `json:"name"`
	SystemID uint64  `json:"system_id,string"`
	Oldest   wal.LSN `json:"oldest_lsn"`
	// InUse has the slots that have a client there, and GivenUp those that it has invalidated.
	InUse   map[string]bool `json:"in_use"`
	GivenUp map[string]bool `json:"given_up"`
}

type letter struct {
	From   sender `json:"from"`
	Ledger ledger `json:"ledger"`
}

// Answer takes in another proxy's letter, and returns this one's.
func (t *Table) Answer(log *store.Log, text string) (reply string, err error) {
	if !t.isInGroup() {
		return "", errors.New("this proxy has no group.conninfo")
	}
	got, err := readLetter(log, text)
	if err != nil {
		return "", err
	}
	if got.From.Writer != t.writer {
		t.takeIn(log, got, nil)
	}
	return t.writeLetter(log)
}

func (t *Table) writeLetter(log *store.Log) (string, error) {
	from := sender{
		Writer:   t.writer,
		Name:     t.settings.Get().Upstream.ApplicationName,
		SystemID: log.Layout().SystemID,
		Oldest:   log.State().Oldest,
		InUse:    map[string]bool{},
		GivenUp:  map[string]bool{},
	}
	t.lock()
	t.publish()
	known := t.ledger.clone()
	for name, s := range t.slots {
		if s.owner != 0 && !s.temporary {
			from.InUse[name] = true
		}
		if s.Invalidated && !s.temporary {
			from.GivenUp[name] = true
		}
	}
	t.mu.Unlock()
	text, err := json.Marshal(letter{From: from, Ledger: known})
	return string(text), err
}

func readLetter(log *store.Log, text string) (letter, error) {
	var got letter
	if len(text) > MaxLetter {
		return letter{}, fmt.Errorf("the list of slots is longer than %d bytes", MaxLetter)
	}
	if err := json.Unmarshal([]byte(text), &got); err != nil {
		return letter{}, fmt.Errorf("the list of slots is malformed: %w", err)
	}
	if own := log.Layout().SystemID; got.From.SystemID != own {
		return letter{}, fmt.Errorf("the two proxies follow different clusters, %d and %d", own, got.From.SystemID)
	}
	return got, got.Ledger.check()
}

// takeIn merges a letter. What its sender says of itself counts only in a reply
// over a link, since those come in order, and their end is noticed.
func (t *Table) takeIn(log *store.Log, got letter, over *link) {
	t.lock()
	if over != nil {
		t.peers[over] = got.From
	}
	isKnown := t.anyPeer(func(p sender) bool { return p.Writer == got.From.Writer })
	t.publish()
	t.ledger = merge(t.ledger, got.Ledger)
	t.ledger.forgetOldWriters()
	added, dropped := t.adopt(log)
	t.mu.Unlock()

	t.xminsChanged.Fire()
	if !isKnown { // it has just started, and the link to it may be resting
		t.links.wake()
	}
	if len(added)+len(dropped) > 0 {
		t.logger.Info("the group's replication slots have changed",
			zap.Strings("added", added), zap.Strings("dropped", dropped))
		_ = t.Save() // retention tries again, and reports
	}
}

// losePeer forgets what a proxy said of itself, once it no longer answers.
func (t *Table) losePeer(over *link) {
	t.lock()
	defer t.mu.Unlock()
	delete(t.peers, over)
	t.noteUsers()
}

// PeerHas reports whether another proxy of the group keeps the WAL from a position on.
func (t *Table) PeerHas(at wal.LSN) bool {
	t.lock()
	defer t.mu.Unlock()
	return t.anyPeer(func(p sender) bool { return p.Oldest <= at })
}

// MayShareWith is false only if the proxy with this application_name is surely not of the group.
func (t *Table) MayShareWith(name string) bool {
	t.lock()
	defer t.mu.Unlock()
	hasSilentPeer := len(t.peers) < len(t.settings.Get().Members)-1
	return hasSilentPeer || t.anyPeer(func(p sender) bool { return p.Name == name })
}
