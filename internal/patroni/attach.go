package patroni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/walproxy/walproxy/internal/connstring"
)

// usualSocketDirectory is where the packages of Debian and Red Hat put PostgreSQL's socket.
const usualSocketDirectory = "/var/run/postgresql"

// tryHook asks for the one check that cannot be made from here.
const tryHook = "a member on which the hook fails is never promoted, so try it on each standby, as Patroni's user:\n  "

// Attach puts the recipe into a live cluster in two steps, because each member
// loads a change in its own time: first the hook, and only once every member
// has that, the synchronous_standby_names that makes commits rest on it.
func Attach(ctx context.Context, options Options) error {
	o, err := newOperation(options, Roster{})
	if err != nil {
		return err
	}
	r, err := o.preflight(ctx)
	if err != nil {
		return fmt.Errorf("%w\nnothing was changed", err)
	}
	o.shownHook = r.hook.redacted()
	if o.shownHook != r.hook.command() {
		o.say("warning: the hook has a password in it, which the DCS, GET /config and Patroni's log will show: " +
			"give a passfile in group.conninfo and --standby instead")
	}
	changed, err := o.attach(ctx, r)
	switch {
	case err != nil:
		return fmt.Errorf("%w\nattach has not finished: run it again, or undo it with `walproxy patroni detach`", err)
	case !changed:
		o.say("already attached: nothing to change")
	case o.DryRun:
		o.say("attach can go ahead; nothing was changed")
		o.say("%s", tryHook+o.shownHook+" --dry-run")
	default:
		o.say("attached: commits wait for the proxies, and a promotion runs a handover")
		o.say("%s", tryHook+o.shownHook+" --dry-run")
	}
	return nil
}

func (o *operation) attach(ctx context.Context, r recipe) (changed bool, err error) {
	dynamic, hookIsNew, err := o.edit(ctx, r.addHook)
	if err != nil {
		return false, err
	}
	if hookIsNew && !o.DryRun {
		o.say("waiting for every member to load the hook")
	}
	if err := o.await(ctx, dynamic, hasStamp(dynamic)); err != nil {
		return false, err
	}
	dynamic, quorumIsNew, err := o.edit(ctx, r.addQuorum)
	if err != nil {
		return false, err
	}
	if err := o.await(ctx, dynamic, hasStamp(dynamic)); err != nil {
		return false, err
	}
	for _, finding := range Inspect(dynamic, r.proxies).Drift {
		o.say("warning: %s", finding.Text)
	}
	isOverridden := func(names string) bool { return names != dynamic.text(namesKey) }
	return hookIsNew || quorumIsNew, o.checkOverrides(ctx, isOverridden)
}

// newHook keeps what an earlier attach was given, unless it is given anew.
func (o *operation) newHook(seen sight, earlier record) (h hook, err error) {
	h.program = cmp.Or(o.Program, earlier.Program)
	if h.program == "" {
		h.program, err = os.Executable()
		if err != nil {
			return hook{}, err
		}
	}
	h.proxies, err = o.proxyConninfos()
	if err != nil {
		return hook{}, err
	}
	h.standby = cmp.Or(o.Standby, connstring.Conninfo(earlier.Standby))
	if h.standby == "" {
		h.standby, err = usualStandby(seen)
		return h, err
	}
	h.standby, err = forMembers(h.standby)
	if err == nil {
		err = checkStandby(h.standby)
	}
	if err != nil {
		return hook{}, fmt.Errorf("--standby: %w", err)
	}
	return h, nil
}

// proxyConninfos are as the hook will have them, so that attach tries the very logins that it hands on.
func (o *operation) proxyConninfos() (proxies []connstring.Conninfo, err error) {
	if o.File.Group.Conninfo == "" {
		return nil, errors.New("the file has no group.conninfo, from which the hook takes the proxies; " +
			"a lone proxy lists itself there")
	}
	all, err := forMembers(connstring.Conninfo(o.File.Group.Conninfo))
	if err != nil {
		return nil, fmt.Errorf("group.conninfo: %w", err)
	}
	hosts, err := all.Hosts()
	if err != nil {
		return nil, fmt.Errorf("group.conninfo: %w", err)
	}
	for _, host := range hosts {
		proxies = append(proxies, all.ForAll([]connstring.Host{host}))
	}
	return proxies, nil
}

// checkStandby opens none of the conninfo's files, which are on the members.
func checkStandby(standby connstring.Conninfo) error {
	for _, keyword := range fileKeywords {
		standby = standby.With(keyword, "")
	}
	if standby.Value("service") != "" {
		return nil
	}
	_, err := standby.With("sslmode", "disable").OnlyHost()
	return err
}

// usualStandby is how each member reaches its own server, if all are set up alike.
func usualStandby(seen sight) (connstring.Conninfo, error) {
	servers := seen.cluster.Servers()
	port := servers[0].Address().Port
	if slices.ContainsFunc(servers, func(m Member) bool { return m.Address().Port != port }) {
		return "", errors.New("the members have different ports: give a --standby with no port, " +
			"and set PGPORT in the environment of each Patroni")
	}
	directory, _, _ := strings.Cut(seen.config.text(parametersKey+"unix_socket_directories"), ",")
	if !strings.HasPrefix(directory, "/") {
		directory = usualSocketDirectory
	}
	host := connstring.Conninfo("user=postgres").With("host", strings.TrimSpace(directory))
	return host.With("port", strconv.Itoa(int(port))), nil
}
