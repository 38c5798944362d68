package lineage

import (
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/wal"
)

var (
	root  = wal.History{Timeline: 1}
	child = descendant(root, 2, 4)
	// rival has child's number, and forked elsewhere.
	rival = descendant(root, 2, 3)
)

func heirAt(history wal.History, b ballot.Ballot) Candidate {
	c := primaryAt(history, 900)
	c.Ballot = b
	return c
}

func TestWhatLiftsAFence(t *testing.T) {
	fenced := Lineage{SystemID: 7, History: child, Confirmed: 6}
	fenced.Entered(2, 10)
	fenced.Fence(2, 30)
	standby := heirAt(child, 30)
	standby.InRecovery = true
	standby.Relays = true

	for name, c := range map[string]struct {
		host  Candidate
		lifts bool
	}{
		"the heir":                          {heirAt(descendant(child, 3, 6), 30), true},
		"a later handover's heir":           {heirAt(descendant(child, 3, 6), 40), true},
		"an heir that took the same number": {heirAt(rival, 30), true},
		"an earlier handover's heir":        {heirAt(descendant(child, 3, 6), 20), false},
		"a promotion with no ballot":        {heirAt(descendant(child, 3, 6), 0), false},
		"the deposed primary":               {heirAt(child, 10), false},
		"the heir before its promotion":     {standby, false},
	} {
		lifts := fenced.Judge(c.host, false) == nil && fenced.Supersedes(c.host) && !fenced.Note(c.host).Fenced()
		if lifts != c.lifts {
			t.Errorf("%s: lifts the fence is %t", name, lifts)
		}
	}
}

func TestADeposedPrimaryIsRefusedUntilTheHeirIsReached(t *testing.T) {
	ours := Lineage{SystemID: 7, History: root, Confirmed: 3}
	ours.Fence(1, 30)
	ours.Standing = ours.Note(heirAt(child, 30))
	if err := ours.Judge(heirAt(rival, 20), true); err == nil {
		t.Errorf("a proxy at %+v follows the earlier handover's heir", ours.Standing)
	}
}

func TestWhichOfTwoHostsIsTriedFirst(t *testing.T) {
	named := func(name string, c Candidate) Candidate {
		c.Host = connstring.Host{Name: name, Port: 5432}
		return c
	}
	last := named("last", heirAt(child, 0))
	failed := heirAt(child, 30)
	failed.FailedProof = true
	ours := Lineage{SystemID: 7, History: root, LastHost: last.Host.String()}

	for name, pair := range map[string][2]Candidate{
		"the higher ballot":             {heirAt(rival, 30), heirAt(descendant(root, 3, 4), 20)},
		"a successor with no ballot":    {heirAt(descendant(child, 3, 6), 0), heirAt(child, 30)},
		"the host last followed":        {last, named("other", heirAt(child, 0))},
		"one that has not failed proof": {heirAt(child, 20), failed},
	} {
		if ours.Best(pair[:]) != 0 || ours.Best([]Candidate{pair[1], pair[0]}) != 1 {
			t.Errorf("%s does not come first", name)
		}
	}
}

func TestALogAtItsForkRefusesTheEarlierOfTwinHeirs(t *testing.T) {
	ours := Lineage{SystemID: 7, History: child, Confirmed: 4}
	ours.Entered(2, 30)
	if err := ours.Judge(heirAt(child, 20), true); err == nil {
		t.Error("the proxy follows the earlier handover's heir")
	}
	if err := ours.Judge(heirAt(child, 30), true); err != nil {
		t.Error(err)
	}
	successor := heirAt(descendant(child, 3, 6), 20)
	if err := ours.Judge(successor, true); err == nil {
		t.Error("the proxy follows what may be the twin's successor")
	}
	ours.Confirmed = 5
	if err := ours.Judge(successor, true); err != nil {
		t.Errorf("a promotion by hand is refused, though its WAL can be compared: %v", err)
	}
}
