package handover

import (
	"context"
	"fmt"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// proxy is a console connection, and what the proxy said of itself when it was reached or fenced.
type proxy struct {
	conninfo connstring.Conninfo
	host     connstring.Host
	client   *consoleclient.Client
	// patience bounds each command while the handover can do without this proxy. It is zero otherwise.
	patience time.Duration

	plan.Proxy
}

// proxyError is a command that failed on one proxy.
type proxyError struct {
	proxy *proxy
	cause error
}

func (e *proxyError) Error() string { return e.cause.Error() }

func (e *proxyError) Unwrap() error { return e.cause }

// call runs one command. It connects anew after any failure.
func call[Result any](
	ctx context.Context, p *proxy, command string, run func(context.Context, *consoleclient.Client) (Result, error),
) (result Result, err error) {
	if p.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.patience)
		defer cancel()
	}
	if p.client == nil {
		p.client, err = consoleclient.Dial(ctx, p.conninfo)
		if err != nil {
			return result, &proxyError{proxy: p, cause: err}
		}
	}
	result, err = run(ctx, p.client)
	if err != nil {
		p.close()
		return result, &proxyError{proxy: p, cause: fmt.Errorf("%s: %s: %w", p.host, command, err)}
	}
	return result, nil
}

func (p *proxy) close() {
	if p.client != nil {
		p.client.Close()
		p.client = nil
	}
}

func (p *proxy) run(ctx context.Context, command string, arguments ...any) ([]consoleclient.Row, error) {
	return call(ctx, p, command, func(ctx context.Context, c *consoleclient.Client) ([]consoleclient.Row, error) {
		return c.Run(ctx, command, arguments...)
	})
}

func (p *proxy) report(ctx context.Context, command string, arguments ...any) (lineage.Report, error) {
	return call(ctx, p, command, func(ctx context.Context, c *consoleclient.Client) (lineage.Report, error) {
		return c.Report(ctx, command, arguments...)
	})
}

// ask runs SHOW FENCE or FENCE, and notes the answer.
func (p *proxy) ask(ctx context.Context, layout wal.Layout, command string, arguments ...any) error {
	report, err := p.report(ctx, command, arguments...)
	if err != nil {
		return err
	}
	p.Proxy = plan.Proxy{
		Host:   p.host.String(),
		Report: report,
		WAL: lineage.WAL{
			Layout:  layout,
			Digest:  remember(p, "DIGEST", (*consoleclient.Client).Digest),
			Witness: remember(p, "WITNESS", (*consoleclient.Client).Witness),
		},
		HasRecord: remember(p, "DIGEST", (*consoleclient.Client).HasRecord),
	}
	return nil
}

// remember asks each question about a proxy's WAL once. Plans are made again and again, over the same WAL.
func remember[Question comparable, Answer any](
	p *proxy, command string, ask func(*consoleclient.Client, context.Context, Question) (Answer, error),
) func(context.Context, Question) (Answer, error) {
	answers := map[Question]Answer{}
	return func(ctx context.Context, question Question) (Answer, error) {
		if answer, known := answers[question]; known {
			return answer, nil
		}
		answer, err := call(ctx, p, command, func(ctx context.Context, c *consoleclient.Client) (Answer, error) {
			return ask(c, ctx, question)
		})
		if err == nil {
			answers[question] = answer
		}
		return answer, err
	}
}

// recheck fails for a proxy that no longer stands by its fence.
func (p *proxy) recheck(ctx context.Context, b ballot.Ballot) error {
	now, err := p.report(ctx, "SHOW FENCE")
	if err != nil {
		return err
	}
	if err := p.Recheck(now, b); err != nil {
		return &proxyError{proxy: p, cause: &defection{err}}
	}
	return nil
}

// defection is a failure that waiting will not cure.
type defection struct{ error }

// clientsNamed counts the streaming clients with an application_name.
func (p *proxy) clientsNamed(ctx context.Context, name string) (count int, err error) {
	rows, err := p.run(ctx, "SHOW CLIENTS")
	for _, row := range rows {
		streams := row["state"] == status.CatchUp || row["state"] == status.Streaming
		if streams && row["application_name"] == name {
			count++
		}
	}
	return count, err
}

// planned returns the proxies as a plan sees them.
func planned(proxies []*proxy) (all []*plan.Proxy) {
	for _, p := range proxies {
		all = append(all, &p.Proxy)
	}
	return all
}
