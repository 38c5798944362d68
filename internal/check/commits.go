package check

import (
	"context"

	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/quorum"
)

const remoteApplyUsers = `select concat_ws(' in ', 'role ' || rolname, 'database ' || datname)
	from pg_db_role_setting left join pg_roles r on r.oid = setrole left join pg_database d on d.oid = setdatabase
	where exists (select from unnest(setconfig) s where lower(s) = 'synchronous_commit=remote_apply') order by 1`

// checkCommits says whether the primary's commits wait for the proxy, and whether they can ever finish.
func checkCommits(ctx context.Context, in *inspection) {
	if in.primary == nil || in.primary.isProxy() || in.primary.conn.InRecovery() {
		return
	}
	names, knowNames := in.show(ctx, "synchronous_standby_names")
	mode, knowMode := in.show(ctx, "synchronous_commit")
	if !knowNames || !knowMode {
		return
	}
	rule, err := quorum.Parse(names)
	if err != nil {
		in.warn("not checked: the primary's synchronous_standby_names: %v", err)
		return
	}
	name := in.file.Upstream.ApplicationName
	hasQuorum := in.file.SynchronousStandbyNames != ""
	synchronous := rule.Names(name)
	switch {
	case synchronous && (mode == "off" || mode == "local"):
		in.warn("%q is a synchronous standby, but with synchronous_commit = %s commits do not wait for it", name, mode).
			fix("set synchronous_commit = on")
	case synchronous && in.stopped:
		in.warn("%q is in the primary's synchronous_standby_names, and the proxy is not running", name).
			fix("start it; `walproxy health` says whether commits hang meanwhile")
	case synchronous:
		in.ok("%q is in the primary's synchronous_standby_names", name)
	case hasQuorum:
		in.warn("the proxy has a quorum, but the primary's commits do not wait for it").
			fix("once the proxy streams, add %q to the primary's synchronous_standby_names", name)
	default:
		in.ok("commits do not wait for the proxy: %q is not in the primary's synchronous_standby_names", name)
	}
	if !hasQuorum {
		checkRemoteApply(ctx, in, mode, synchronous)
	}
}

// checkRemoteApply is for a proxy without a quorum, which reports no replay position.
func checkRemoteApply(ctx context.Context, in *inspection, mode string, synchronous bool) {
	var scopes []string
	if mode == "remote_apply" && !in.hasShown(mode) {
		scopes = append(scopes, "the primary")
	}
	overrides, _ := in.primary.query(ctx, remoteApplyUsers) // without SQL, only the server's setting is seen
	for _, row := range overrides {
		scopes = append(scopes, row...)
	}
	const remedy = health.RemoteApplyRemedy
	for _, scope := range scopes {
		if synchronous {
			in.fail("%s has synchronous_commit = remote_apply and the proxy has no quorum, "+
				"so commits wait for it forever", scope).fix(remedy)
		} else {
			in.warn("%s has synchronous_commit = remote_apply; "+
				"commits would wait forever if this proxy, with no quorum, became synchronous", scope).fix(remedy)
		}
	}
}
