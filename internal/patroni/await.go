package patroni

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
)

const (
	pollInterval = 250 * time.Millisecond
	// reloadTime is how long a member has to apply a change, beyond two turns of Patroni's loop.
	reloadTime = 15 * time.Second
)

// shown is the value that one member has in force.
type shown struct {
	member Member
	value  string
	err    error
}

// candidates are the members that lead, or could next. One that is not
// running reads the dynamic configuration before it starts.
func (c Cluster) candidates() []Member {
	return slices.DeleteFunc(c.Servers(), func(m Member) bool {
		return !m.IsRunning() || (!m.MayBePromoted() && !m.IsLeader())
	})
}

// showOnAll asks each candidate for a setting.
func (o *operation) showOnAll(ctx context.Context, cluster Cluster, setting string) []shown {
	members := cluster.candidates()
	answers := make([]shown, len(members))
	var questions sync.WaitGroup
	for i, member := range members {
		questions.Go(func() {
			value, err := o.show(ctx, member, setting)
			if err != nil {
				err = fmt.Errorf("the member %q: %w", member.Name, err)
			}
			answers[i] = shown{member: member, value: value, err: err}
		})
	}
	questions.Wait()
	return answers
}

func (o *operation) show(ctx context.Context, member Member, setting string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := o.dial(ctx, member)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	value, err := conn.Show(ctx, setting)
	if pgclient.HasCode(err, pgerrcode.UndefinedObject) {
		return "", nil
	}
	return value, err
}

// dial logs in as the proxies do, under a name that synchronous_standby_names does not list.
func (o *operation) dial(ctx context.Context, member Member) (*pgclient.Conn, error) {
	conninfo := connstring.Conninfo(o.File.Upstream.Conninfo)
	if conninfo == "" {
		return nil, errors.New("there is no upstream.conninfo to log in with")
	}
	return pgclient.Dial(ctx, conninfo, member.Address(), map[string]string{"application_name": pgclient.ProbeName})
}

// await waits until judge accepts what the members show as their stamp. The list is read anew
// each time, since members come and go. After a timeout it returns judge's last objection.
func (o *operation) await(ctx context.Context, dynamic Config, judge func(shown) error) error {
	if o.DryRun {
		return nil
	}
	return persist(ctx, 2*dynamic.loopWait()+reloadTime, func() error {
		seen, err := o.look(ctx)
		if err != nil {
			return err
		}
		var objections []error
		for _, answer := range o.showOnAll(ctx, seen.cluster, stampSetting) {
			objections = append(objections, judge(answer))
		}
		return errors.Join(objections...)
	})
}

// hasStamp objects to a member that has not loaded a configuration.
func hasStamp(dynamic Config) func(shown) error {
	return func(answer shown) error {
		if answer.err == nil && answer.value != dynamic.text(stampKey) {
			return fmt.Errorf("the member %q has not loaded the change: see its Patroni's log", answer.member.Name)
		}
		return answer.err
	}
}

// checkOverrides finds a member whose own synchronous_standby_names hides the dynamic one, which it has loaded.
func (o *operation) checkOverrides(ctx context.Context, isOverridden func(names string) bool) error {
	if o.DryRun {
		return nil
	}
	seen, err := o.look(ctx)
	if err != nil {
		return err
	}
	var problems []error
	for _, answer := range o.showOnAll(ctx, seen.cluster, namesSetting) {
		if answer.err == nil && isOverridden(answer.value) {
			problems = append(problems, fmt.Errorf("the member %q still has synchronous_standby_names = %q: "+
				"remove that from its own Patroni file, or with ALTER SYSTEM RESET", answer.member.Name, answer.value))
		}
	}
	return errors.Join(problems...)
}

// persist repeats an attempt until it succeeds or patience ends, and returns its last error.
func persist(ctx context.Context, patience time.Duration, attempt func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := attempt()
		if err == nil || time.Now().After(deadline) || !backoff.Sleep(ctx, pollInterval) {
			return err
		}
	}
}
