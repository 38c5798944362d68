package lineage

import (
	"errors"

	"github.com/walproxy/walproxy/internal/ballot"
)

// This file is what a log that was set aside still asks of the next log of its cluster.

// Deposes returns why a candidate is shut out by the log's promises and the
// promotions that it saw, whatever WAL the candidate has.
func (l Lineage) Deposes(c Candidate) error {
	err := l.Judge(c, false)
	if errors.Is(err, ErrOtherCluster) || errors.Is(err, ErrOtherBranch) || errors.Is(err, ErrBehind) {
		return nil
	}
	return err
}

// Bequest is the standing of a new log that begins on a candidate's timeline.
func (l Lineage) Bequest(c Candidate) ballot.Standing {
	next := ballot.Standing{NewestTimeline: l.NewestTimeline, Promise: l.Promise, Spent: l.Spent}
	// A spent ballot is not honoured again, and without it this WAL would rank below that of the other proxies.
	if c.Claim() == l.Followed {
		next.Followed = l.Followed
	}
	return next
}
