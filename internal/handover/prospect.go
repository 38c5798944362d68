package handover

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgversion"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
)

var recoveryTargets = []string{
	"recovery_target", "recovery_target_lsn", "recovery_target_name", "recovery_target_time", "recovery_target_xid",
}

// Prospect is a dry run for those who have no superuser: it makes the
// preflight's plan from what a replication connection can see of a standby.
type Prospect struct {
	// Standby is a physical replication connection, which has given Identity and Rule.
	Standby  *pgclient.Conn
	Identity pgclient.Identity
	Rule     *quorum.Rule
	// Reached are the different proxies that have answered, of Named in all.
	Reached []*Contact
	Named   int
	// ComparesWAL has the proxies and the standby read their WAL. Without it, timelines and positions decide.
	ComparesWAL bool
}

// Contact is a proxy's console, and what it has said to SHOW FENCE.
type Contact struct {
	Host    string
	Console *consoleclient.Client
	Report  lineage.Report

	turn sync.Mutex
}

// inTurn lets several Prospects share a console, and has each ask a question only once.
func inTurn[Question comparable, Answer any](
	c *Contact, ask func(context.Context, Question) (Answer, error),
) func(context.Context, Question) (Answer, error) {
	answers := map[Question]Answer{}
	return func(ctx context.Context, question Question) (Answer, error) {
		if answer, known := answers[question]; known {
			return answer, nil
		}
		c.turn.Lock()
		defer c.turn.Unlock()
		answer, err := ask(ctx, question)
		if err == nil {
			answers[question] = answer
		}
		return answer, err
	}
}

// Obstacle returns why the standby could not take a handover now, or why that cannot be told. It changes nothing.
func (p Prospect) Obstacle(ctx context.Context) error {
	heir, setup, err := p.readStandby(ctx)
	if err != nil {
		return fmt.Errorf("cannot read its settings: %w", err)
	}
	if setup.target != "" {
		return fmt.Errorf("it has %s set, so its replay would stop there", setup.target)
	}
	var proxies []*plan.Proxy
	for _, contact := range p.Reached {
		if contact.Report.SystemID != heir.Layout.SystemID {
			return fmt.Errorf("it and %s are different clusters", contact.Host)
		}
		proxies = append(proxies, p.planned(contact, heir.Layout))
	}
	need, _ := plan.Demand{Rule: setup.rule, HeirName: setup.name, Named: p.Named}.Derive(proxies) // only --need fails
	if !need.MetBy(proxies) {
		return fmt.Errorf("it needs %d proxies that answer and are no learners, and there are %d",
			need.Count(), need.Counting(proxies))
	}
	risk, checkErr := plan.Check(ctx, heir, proxies, need)
	trial, err := plan.Make(ctx, heir, proxies, need)
	switch {
	case checkErr != nil, err != nil:
		return fmt.Errorf("cannot compare its WAL: %w", cmp.Or(checkErr, err))
	case risk != nil, trial.Source == nil:
		return risk
	case trial.Gap && !setup.hasRestoreCommand:
		return fmt.Errorf("it needs WAL from %s, which no proxy keeps, and it has no restore_command", heir.Resumes())
	}
	if timeline := trial.Source.History.Timeline; timeline != heir.History.Timeline && !setup.mayEnter(timeline) {
		return fmt.Errorf("its recovery_target_timeline is %s, so it would not follow timeline %d",
			setup.targetTimeline, timeline)
	}
	return nil
}

func (p Prospect) readStandby(ctx context.Context) (heir plan.Heir, found setup, err error) {
	show := func(name string) (value string) {
		if err == nil {
			value, err = p.Standby.Show(ctx, name)
		}
		return value
	}
	found = setup{
		rule:              p.Rule,
		name:              show("cluster_name"), // only a superuser may read its primary_conninfo
		targetTimeline:    show("recovery_target_timeline"),
		hasRestoreCommand: show("restore_command") != "",
	}
	for _, name := range recoveryTargets {
		if show(name) != "" {
			found.target = name
		}
	}
	// What does not parse is zero, which Validate refuses.
	segment, _ := config.ParseSize(show("wal_segment_size"))
	page, _ := strconv.ParseInt(show("wal_block_size"), 10, 64)
	// Asking a server for a setting that it lacks would put an error in its log.
	version := pgversion.Named(show("server_version"))
	heir = plan.Heir{
		Layout:      wal.Layout{SystemID: p.Identity.SystemID, SegmentSize: int64(segment), PageSize: page},
		History:     p.Identity.History,
		Flushed:     p.Identity.Flushed,
		Replayed:    p.Identity.Flushed, // at the most
		Digest:      noDigest,
		TakesBallot: !version.LimitsAlterSystem || show("allow_alter_system") == "on",
	}
	if p.ComparesWAL {
		heir.Digest = lineage.Candidate{Identity: p.Identity}.DigestOver(p.Standby)
	}
	if err != nil {
		return heir, found, err
	}
	return heir, found, heir.Layout.Validate()
}

func (p Prospect) planned(c *Contact, layout wal.Layout) *plan.Proxy {
	copyOfWAL := lineage.WAL{Layout: layout, Digest: noDigest, Witness: noWitness}
	if p.ComparesWAL {
		copyOfWAL.Digest = inTurn(c, c.Console.Digest)
		copyOfWAL.Witness = inTurn(c, c.Console.Witness)
	}
	return &plan.Proxy{Host: c.Host, Report: c.Report, WAL: copyOfWAL, HasRecord: inTurn(c, c.Console.HasRecord)}
}

// noDigest and noWitness stand for WAL that is gone, in which a plan finds no difference.
func noDigest(context.Context, wal.Range) (string, error) { return "", nil }

func noWitness(context.Context, wal.LSN) (wal.Range, error) { return wal.Range{}, nil }
