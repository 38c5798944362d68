package handover

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// proxy is a console connection, and what the proxy last said of itself.
type proxy struct {
	conninfo connstring.Conninfo
	host     connstring.Host
	client   *consoleclient.Client

	instance       string
	systemID       uint64
	newestTimeline uint32
	holding
}

func holdings(proxies []*proxy) (all []*holding) {
	for _, p := range proxies {
		all = append(all, &p.holding)
	}
	return all
}

// run connects anew after any failure.
func (p *proxy) run(ctx context.Context, command string, arguments ...any) (rows []consoleclient.Row, err error) {
	if p.client == nil {
		p.client, err = consoleclient.Dial(ctx, p.conninfo)
		if err != nil {
			return nil, err
		}
	}
	rows, err = p.client.Run(ctx, command, arguments...)
	if err != nil {
		p.close()
		return nil, fmt.Errorf("%s: %s: %w", p.host, command, err)
	}
	return rows, nil
}

func (p *proxy) row(ctx context.Context, command string, arguments ...any) (consoleclient.Row, error) {
	rows, err := p.run(ctx, command, arguments...)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 {
		return nil, fmt.Errorf("%s: %s: expected one row", p.host, command)
	}
	return rows[0], nil
}

func (p *proxy) close() {
	if p.client != nil {
		p.client.Close()
		p.client = nil
	}
}

// ask runs SHOW FENCE or FENCE, and notes the answer.
func (p *proxy) ask(ctx context.Context, command string, arguments ...any) error {
	row, err := p.row(ctx, command, arguments...)
	if err != nil {
		return err
	}
	var problems []error
	number := func(column string, bits int) uint64 {
		n, err := strconv.ParseUint(row[column], 10, bits)
		problems = append(problems, err)
		return n
	}
	position := func(column string) wal.LSN {
		at, err := wal.ParseLSN(row[column])
		problems = append(problems, err)
		return at
	}
	history, err := wal.ParseHistory(uint32(number("timeline", 32)), []byte(row["history"]))
	p.instance = row["instance"]
	p.systemID = number("system_id", 64)
	p.newestTimeline = uint32(number("newest_timeline", 32))
	p.holding = holding{
		name:      p.host.String(),
		history:   history,
		digest:    p.summarize,
		oldest:    position("oldest_lsn"),
		confirmed: position("confirmed_lsn"),
		vouched:   position("vouched_lsn"),
		received:  position("received_lsn"),
	}
	if err := errors.Join(append(problems, err)...); err != nil {
		return fmt.Errorf("%s: %s: the reply is malformed: %w", p.host, command, err)
	}
	return nil
}

func (p *proxy) summarize(ctx context.Context, from, to wal.LSN) (summary, error) {
	row, err := p.row(ctx, "DIGEST", from, to)
	return summary{sha256: row["sha256"], noRecords: row["records"] == "0"}, err
}

// clientsNamed counts the streaming clients with an application_name.
func (p *proxy) clientsNamed(ctx context.Context, name string) (count int, err error) {
	rows, err := p.run(ctx, "SHOW CLIENTS")
	for _, row := range rows {
		if row["application_name"] == name {
			count++
		}
	}
	return count, err
}
