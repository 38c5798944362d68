package patroni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/disk"
)

// Detach undoes Attach in the opposite order, and asks no proxy. It is the
// emergency exit, so a member that does not follow holds it up only for a while.
func Detach(ctx context.Context, options Options) error {
	var known Roster
	if options.File.DataDir != "" {
		known, _ = LoadRoster(disk.Dir(options.File.DataDir)) // it may be on another host
	}
	if known.Scope != "" { // which tells the cluster too, and outlasts pg_upgrade
		known.SystemID = 0
	}
	o, err := newOperation(options, known)
	if err != nil {
		return err
	}
	var attached []Proxy
	dynamic, _, err := o.edit(ctx, func(d *draft) error {
		attached = d.Proxies
		return removeQuorum(d)
	})
	if err != nil {
		return err
	}
	if dynamic.at(recordKey) == nil {
		o.say("not attached: nothing to change")
		return leftBehind(dynamic)
	}
	if err := o.awaitAnswering(ctx, dynamic); err != nil {
		o.say("warning: %v", err)
	}
	dynamic, _, err = o.edit(ctx, removeHook)
	if err != nil {
		return fmt.Errorf("%w\nthe hook is still in place: run detach again", err)
	}
	if o.DryRun {
		o.say("detach can go ahead; nothing was changed")
		return leftBehind(dynamic)
	}
	lateErr := o.awaitAnswering(ctx, dynamic)
	overrideErr := o.checkOverrides(ctx, func(names string) bool { return namesAny(names, attached) })
	if err := errors.Join(cmp.Or(lateErr, overrideErr), leftBehind(dynamic)); err != nil {
		return fmt.Errorf("the recipe is gone from the dynamic configuration, but: %w", err)
	}
	if !o.canAskLeader(ctx) {
		o.say("detached: a promotion runs no handover. The leader could not be asked whom its commits wait for; " +
			"if they hang, remove synchronous_standby_names from its own Patroni file, or with ALTER SYSTEM RESET")
		return nil
	}
	o.say("detached: commits no longer wait for the proxies, and a promotion runs no handover")
	return nil
}

func (o *operation) canAskLeader(ctx context.Context) bool {
	seen, err := o.look(ctx)
	leader, found := seen.cluster.Leader()
	if err != nil || !found {
		return false
	}
	_, err = o.show(ctx, leader, namesSetting)
	return err == nil
}

// awaitAnswering passes over a member that cannot be asked. If none can, it gives them one turn of their loop.
func (o *operation) awaitAnswering(ctx context.Context, dynamic Config) error {
	answered := false
	err := o.await(ctx, dynamic, func(answer shown) error {
		if answer.err != nil {
			return nil
		}
		answered = true
		return hasStamp(dynamic)(answer)
	})
	if err == nil && !answered && !o.DryRun {
		pause := dynamic.loopWait() + time.Second
		o.say("no member can be asked whether it has loaded the change; waiting %s", pause)
		backoff.Sleep(ctx, pause)
	}
	return err
}

// leftBehind objects to a handover that the operator put into the hook.
func leftBehind(dynamic Config) error {
	if !dynamic.hasHandover() {
		return nil
	}
	return errors.New("postgresql.pre_promote runs a handover that attach did not put there, and stops every " +
		"promotion while the proxies are down: remove it with `patronictl edit-config`, " +
		"along with any synchronous_standby_names that lists the proxies")
}
