package handover

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/wal"
)

// knockPatience is a little more than a proxy waits for its hosts.
const knockPatience = 3 * time.Second

// checkReturn finds out whether enough proxies could stream from the standby
// once it is promoted, since otherwise its commits hang. That fails a dry run.
// A real one goes on, because an address may move to the standby later.
func (r *roster) checkReturn(ctx context.Context, setup setup) error {
	wanted := 1
	members := slices.DeleteFunc(slices.Clone(r.active), func(p *proxy) bool { return !setup.rule.Names(p.Name) })
	if len(members) == 0 {
		members = r.active
		r.say("warning: the standby's synchronous_standby_names names none of the proxies, " +
			"so once it is promoted its commits will not wait for them")
	} else {
		wanted = min(len(members), setup.rule.Need())
	}
	problems, err := r.problemsOfReturn(ctx, members)
	if err != nil {
		return err
	}
	for _, problem := range problems {
		r.say("warning: %s", problem)
	}
	able := len(members) - len(problems)
	if able >= wanted || len(members) == 0 {
		return nil
	}
	verdict := fmt.Errorf("only %d of the %d proxies that the promoted standby needs could stream from it: %s",
		able, wanted, strings.Join(problems, "; "))
	if r.DryRun {
		return verdict
	}
	r.say("WARNING: commits that wait for the proxies will hang after the promotion: %v", verdict)
	return nil
}

// problemsOfReturn has a sentence for each proxy that could not stream from the standby.
func (r *roster) problemsOfReturn(ctx context.Context, members []*proxy) (problems []string, err error) {
	names := knock(ctx, members)
	if r.DryRun { // a real handover only warns, and must not be kept waiting
		r.standby.awaitVisitors(ctx, names)
	}
	visitors, slots, freeSlots, err := r.standby.readRoom(ctx)
	if err != nil {
		return nil, err
	}
	view, err := r.standby.observe(ctx)
	if err != nil {
		return nil, err
	}
	for i, p := range members {
		resumesAt := view.Layout.SegmentStart(p.Confirmed)
		kept, err := view.Digest(ctx, wal.Range{From: resumesAt, To: resumesAt + 1})
		if err != nil {
			return nil, err
		}
		needsSlot := !slices.Contains(slots, p.Slot)
		switch {
		case p.KnowsBallots && !slices.Contains(visitors, names[i]):
			problems = append(problems, fmt.Sprintf("%s cannot log in to the standby: "+
				"list the standby in its upstream.conninfo, and admit it in pg_hba.conf and max_wal_senders", p.host))
		case kept == "" && resumesAt < view.Resumes():
			problems = append(problems, fmt.Sprintf("%s needs WAL from %s, which the standby has removed: "+
				"raise its wal_keep_size", p.host, resumesAt))
		case needsSlot && freeSlots <= 0:
			problems = append(problems, fmt.Sprintf("the standby has no room for the slot of %s: "+
				"raise its max_replication_slots", p.host))
		case needsSlot:
			freeSlots--
		}
	}
	return problems, nil
}

// knock has each proxy log in to its hosts under a name of its own, and returns the names.
func knock(ctx context.Context, members []*proxy) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, knockPatience)
	defer cancel()
	var knocks sync.WaitGroup
	defer knocks.Wait()
	for _, p := range members {
		name := "walproxy knock " + oneTimeWord()
		names = append(names, name)
		if p.KnowsBallots {
			knocks.Go(func() { _, _ = p.run(ctx, "KNOCK", name) }) // the standby shows whether it worked
		}
	}
	return names
}

// awaitVisitors gives slow logins time to arrive. An error is left for the next query to meet.
func (s *standby) awaitVisitors(ctx context.Context, names []string) {
	deadline := time.Now().Add(knockPatience)
	for time.Now().Before(deadline) {
		visitors, _, _, err := s.readRoom(ctx)
		isAbsent := func(name string) bool { return !slices.Contains(visitors, name) }
		if err != nil || !slices.ContainsFunc(names, isAbsent) || !backoff.Sleep(ctx, pollInterval) {
			return
		}
	}
}

func oneTimeWord() string { return strings.ToLower(rand.Text()[:10]) }

// readRoom returns the names of the standby's connections and slots, and how many more slots it can have.
func (s *standby) readRoom(ctx context.Context) (visitors, slots []string, freeSlots int, err error) {
	rows, err := s.query(ctx, "reading its connections and slots", `
		select 'visitor', application_name from pg_stat_activity where application_name like 'walproxy knock %'
		union all select 'slot', slot_name from pg_replication_slots
		union all select 'most', current_setting('max_replication_slots')`)
	for _, row := range rows {
		switch kind, value := row[0], row[len(row)-1]; kind {
		case "visitor":
			visitors = append(visitors, value)
		case "slot":
			slots = append(slots, value)
		case "most":
			freeSlots, _ = strconv.Atoi(value) // the server's own number
		}
	}
	return visitors, slots, freeSlots - len(slots), err
}
