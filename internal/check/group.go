package check

import (
	"context"
	"sync"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
)

// checkGroup logs in to each proxy of the group, as a learner and a handover would.
func checkGroup(ctx context.Context, in *inspection) {
	members, err := in.file.Group.Members()
	if err != nil {
		in.fail("%v", err)
		return
	}
	reports := make([]lineage.Report, len(members))
	failures := make([]error, len(members))
	var logins sync.WaitGroup
	for i, member := range members {
		logins.Go(func() { reports[i], failures[i] = consoleclient.Ask(ctx, member) })
	}
	logins.Wait()

	names, slots := map[string]string{}, map[string]string{}
	for i, report := range reports {
		host, _ := members[i].OnlyHost() // Members has made it so
		err := failures[i]
		switch {
		case pgclient.HasCode(err, pgerrcode.InvalidPassword), pgclient.HasCode(err, pgerrcode.InsufficientPrivilege):
			in.fail("%s: %v", host, err).
				fix("give the user of group.conninfo its password and admin: true on each proxy")
		case err != nil:
			in.warn("%s: %v", host, err).fix("start that proxy, or correct group.conninfo")
		case in.stored.SystemID != 0 && report.SystemID != in.stored.SystemID:
			in.fail("%s is a proxy of another cluster", host).fix("correct group.conninfo")
		case names[report.Name] != "":
			in.fail("%s and %s both have the name %q upstream", names[report.Name], host, report.Name).
				fix("list each proxy once, and give each an upstream.application_name of its own")
		case slots[report.Slot] != "":
			in.fail("%s and %s both use the slot %s", slots[report.Slot], host, report.Slot).
				fix("give each an upstream.slot of its own")
		case !report.KnowsBallots:
			in.warn("%s knows no ballots, so a later handover cannot depose an earlier one there", host).
				fix("upgrade it")
		default:
			in.ok("%s is the proxy %q", host, report.Name)
		}
		if err == nil {
			in.group = append(in.group, report)
			names[report.Name] = host.String()
			slots[report.Slot] = host.String()
		}
	}
	in.silent = len(members) - len(in.group)
}
