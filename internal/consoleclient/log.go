package consoleclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// This file is the commands by which a handover, a learner and `check` read a proxy's log.

// Ask returns what the proxy at a conninfo says of itself, over a connection of its own.
func Ask(ctx context.Context, conninfo connstring.Conninfo) (lineage.Report, error) {
	client, err := Dial(ctx, conninfo)
	if err != nil {
		return lineage.Report{}, err
	}
	defer client.Close()
	return client.Report(ctx, "SHOW FENCE")
}

// Report runs SHOW FENCE or FENCE, and returns what the proxy says of itself.
func (c *Client) Report(ctx context.Context, command string, arguments ...any) (lineage.Report, error) {
	row, err := c.row(ctx, command, arguments...)
	if err != nil {
		return lineage.Report{}, err
	}
	report, err := parseReport(row)
	if err != nil {
		return lineage.Report{}, fmt.Errorf("the reply is malformed: %w", err)
	}
	if report.KnowsBallots {
		return report, nil
	}
	settings, err := c.Run(ctx, "SHOW CONFIG")
	for _, setting := range settings {
		switch setting["key"] {
		case "upstream.application_name":
			report.Name = setting["value"]
		case "upstream.slot":
			report.Slot = setting["value"]
		}
	}
	return report, err
}

func parseReport(row Row) (lineage.Report, error) {
	p := rowParser{row: row}
	r := lineage.Report{
		Instance: row["instance"],
		Name:     row["application_name"],
		Slot:     row["slot"],
		Oldest:   p.position("oldest_lsn"),
		Vouched:  p.position("vouched_lsn"),
		Received: p.position("received_lsn"),
	}
	r.SystemID = p.number("system_id", 64)
	r.Confirmed = p.position("confirmed_lsn")
	r.NewestTimeline = uint32(p.number("newest_timeline", 32))
	_, r.KnowsBallots = row["promise"]
	if r.KnowsBallots {
		r.FencedTimeline = uint32(p.number("fenced_timeline", 32))
		r.Promise = ballot.Ballot(p.number("promise", 63))
		r.Spent = ballot.Ballot(p.number("spent", 63))
		r.Followed = ballot.Ballot(p.number("followed", 63))
		r.LosslessSince = uint32(p.number("lossless_since", 32))
		r.Learning = row["learning"] == "true"
		r.CatchUp = p.position("catch_up_lsn")
		r.LastHost = row["last_host"]
	} else if row["fenced"] == "true" {
		r.FencedTimeline = r.NewestTimeline
	}
	history, err := wal.ParseHistory(uint32(p.number("timeline", 32)), []byte(row["history"]))
	r.History = history
	return r, errors.Join(p.err, err)
}

// rowParser keeps the first error.
type rowParser struct {
	row Row
	err error
}

func (p *rowParser) number(column string, bits int) uint64 {
	n, err := strconv.ParseUint(p.row[column], 10, bits)
	p.err = cmp.Or(p.err, err)
	return n
}

func (p *rowParser) position(column string) wal.LSN {
	at, err := wal.ParseLSN(p.row[column])
	p.err = cmp.Or(p.err, err)
	return at
}

// Digest is a lineage.Digest of the proxy's log.
func (c *Client) Digest(ctx context.Context, r wal.Range) (string, error) {
	row, err := c.row(ctx, "DIGEST", r.From, r.To)
	if pgclient.HasCode(err, pgerrcode.NumericValueOutOfRange) {
		return "", nil
	}
	return row["sha256"], err
}

// HasRecord reports whether a whole record may lie in a range of the proxy's log.
func (c *Client) HasRecord(ctx context.Context, r wal.Range) (bool, error) {
	row, err := c.row(ctx, "DIGEST", r.From, r.To)
	return row["records"] != "0", err
}

// usualPage is the size of a WAL page, unless PostgreSQL was built with another.
const usualPage = 8 << 10

// Witness is wal.Layout.Witness over the proxy's log. A release that lacks the
// command is compared by the page before the position, as its own handover does.
func (c *Client) Witness(ctx context.Context, before wal.LSN) (wal.Range, error) {
	row, err := c.row(ctx, "WITNESS", before)
	if pgclient.HasCode(err, pgerrcode.SyntaxError) {
		return wal.Range{From: before - before%usualPage, To: before}, nil
	}
	if err != nil {
		return wal.Range{}, err
	}
	p := rowParser{row: row}
	witness := wal.Range{From: p.position("from_lsn"), To: p.position("to_lsn")}
	return witness, p.err
}

func (c *Client) row(ctx context.Context, command string, arguments ...any) (Row, error) {
	rows, err := c.Run(ctx, command, arguments...)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 {
		return nil, fmt.Errorf("%s did not return one row", command)
	}
	return rows[0], nil
}
