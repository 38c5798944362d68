package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgversion"
)

// checkUpstream logs in to every host, and finds the one that the proxy would follow.
func checkUpstream(ctx context.Context, in *inspection) {
	hosts, err := patroni.Hosts(ctx, in.file)
	const askPatroni = "start Patroni, or correct the patroni section"
	switch {
	case err == nil:
	case !in.file.Patroni.Enabled():
		in.fail("%v", err).fix("correct upstream.conninfo")
		return
	case len(hosts) == 0:
		in.fail("no host is known: %v", err).fix(askPatroni)
		return
	default:
		in.warn("the list of hosts may be out of date: %v", err).fix(askPatroni)
	}
	// First, or a host could seem behind what it has just sent.
	log := in.openLog(ctx)
	defer log.close()
	var logins sync.WaitGroup
	for _, host := range hosts {
		s := &server{host: host}
		in.servers = append(in.servers, s)
		logins.Go(func() {
			s.err = s.connect(ctx, in.conninfo())
			if s.err == nil && !s.isProxy() {
				s.sql, s.sqlErr = pgclient.DialSQL(ctx, in.conninfo(), host, applicationName)
			}
		})
	}
	logins.Wait()

	in.judge(ctx, log)
	in.primary = in.choosePrimary(log.Lineage)
	answered := false
	for _, s := range in.servers {
		if s.err != nil {
			reportLoginFailure(in, s)
			continue
		}
		answered = true
		describeServer(in, s)
		checkEncryption(in, s)
	}
	if in.primary == nil && answered && in.shunsStandbys() {
		in.fail("none of the hosts is a primary that the proxy can follow").fix("list the primary in upstream.conninfo")
	}
}

// shunsStandbys reports that a standby among the hosts is not meant to be followed.
func (in *inspection) shunsStandbys() bool {
	return in.conninfo().Target().ShunsStandbys(len(in.servers) > 1 || in.file.Patroni.Enabled())
}

// judge gives each server the proxy's own verdict.
func (in *inspection) judge(ctx context.Context, log proxyLog) {
	target := in.conninfo().Target()
	for _, s := range in.servers {
		if s.err != nil {
			continue
		}
		s.refusal = cmp.Or(log.Judge(s.Candidate, in.shunsStandbys()), s.conn.Meets(target))
		if s.refusal == nil && log.client != nil {
			_, s.refusal = log.Prove(ctx, log.wal, s.Candidate, s.DigestOver(s.conn))
		}
	}
}

// choosePrimary returns the server that the proxy would follow, or nil.
func (in *inspection) choosePrimary(ours lineage.Lineage) *server {
	usable := slices.DeleteFunc(slices.Clone(in.servers), func(s *server) bool {
		return s.err != nil || s.refusal != nil
	})
	if len(usable) == 0 {
		return nil
	}
	target := in.conninfo().Target()
	preferred := slices.DeleteFunc(slices.Clone(usable), func(s *server) bool { return !target.Prefers(s.InRecovery) })
	if len(preferred) > 0 {
		usable = preferred
	}
	var candidates []lineage.Candidate
	for _, s := range usable {
		candidates = append(candidates, s.Candidate)
	}
	return usable[ours.Best(candidates)]
}

func reportLoginFailure(in *inspection, s *server) {
	user := "the proxy's user"
	text := s.err.Error()
	if s.config != nil {
		user = s.config.User
	}
	if !strings.Contains(text, s.host.String()) {
		text = s.host.String() + ": " + text
	}
	remedy, lasting := loginRemedy(s.err, user)
	if in.primary != nil && !lasting { // a member may be down for the moment
		in.warn("%s", text).fix("%s", remedy)
	} else {
		in.fail("%s", text).fix("%s", remedy)
	}
}

// loginRemedy says what to do about a failed login, and whether the failure lasts until then.
func loginRemedy(err error, user string) (remedy string, lasting bool) {
	switch {
	case errors.Is(err, lineage.ErrTap):
		return "name it in upstream.tap, and its primary in upstream.conninfo", true
	case pgclient.HasCode(err, pgerrcode.InvalidPassword):
		return "correct the user and password in upstream.conninfo", true
	case pgclient.HasCode(err, pgerrcode.InvalidAuthorizationSpecification):
		return fmt.Sprintf("make sure that the role can log in, and that pg_hba.conf has a line such as "+
			"`host replication %s <this host>/32 scram-sha-256`", user), true
	case pgclient.HasCode(err, pgerrcode.InsufficientPrivilege):
		return fmt.Sprintf("ALTER ROLE %s REPLICATION", user), true
	case pgclient.HasCode(err, pgerrcode.TooManyConnections):
		return "raise max_wal_senders, with wal_level at replica or logical, and restart the server", false
	case pgclient.HasCode(err, pgerrcode.CannotConnectNow):
		return "wait until the server accepts connections", false
	case pgclient.HasCode(err, pgerrcode.ProtocolViolation): // PgBouncer's code for every refusal
		return "make the pooler admit the dbname, user and options of upstream.conninfo, and replication", false
	case isTLSFailure(err):
		return "make sslmode and sslrootcert in upstream.conninfo agree with " +
			"the server's TLS settings and certificate", true
	}
	return "make sure that the server is running, listens on that address, and is not behind a firewall", false
}

// isTLSFailure goes by the text, which is all that is left of a connection attempt.
func isTLSFailure(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "tls") || strings.Contains(text, "x509") || strings.Contains(text, "channel binding")
}

func describeServer(in *inspection, s *server) {
	version, _, _ := strings.Cut(s.conn.ParameterStatus("server_version"), " ")
	role := "a primary"
	if s.isProxy() {
		role = "a walproxy"
	} else if s.conn.InRecovery() {
		role = "a standby"
	}
	in.ok("logged in to %s as %s: %s, PostgreSQL %s, timeline %d",
		s.host, s.config.User, role, version, s.History.Timeline)
	switch {
	case errors.Is(s.refusal, lineage.ErrOtherCluster):
		in.fail("%v", s.refusal).
			fix("correct upstream.conninfo or, as after pg_upgrade, run `walproxy join --force` on the running proxy")
	case errors.Is(s.refusal, connstring.ErrUnwanted) && in.primary == nil:
		in.fail("the proxy does not follow it: %v", s.refusal).
			fix("list a host of that kind in upstream.conninfo, or change target_session_attrs")
	case s.refusal != nil && in.primary == nil && (!in.shunsStandbys() || !s.InRecovery):
		in.fail("the proxy cannot follow it: %v", s.refusal).
			fix("list the true primary in upstream.conninfo; if that is it, and has another history, " +
				"run `walproxy join --force`")
	case in.primary != nil && s.SystemID != in.primary.SystemID:
		in.fail("%s and %s are different clusters: their system identifiers are %d and %d",
			s.host, in.primary.host, s.SystemID, in.primary.SystemID).
			fix("list the members of one cluster in upstream.conninfo")
	case in.primary != nil && s != in.primary && !s.isProxy() && !s.InRecovery && !in.primary.InRecovery:
		in.warn("%s is a primary too; the proxy follows %s", s.host, in.primary.host).
			fix("stop the deposed one, and rewind it")
	}
	if major := pgversion.Major(version); major < pgversion.Oldest.Major {
		in.fail("walproxy needs PostgreSQL %d or later", pgversion.Oldest.Major).fix("upgrade %s", s.host)
	} else if err := pgversion.Check(major); err != nil {
		in.warn("%v", err).fix("upgrade walproxy")
	}
}

func checkEncryption(in *inspection, s *server) {
	peer := s.conn.Conn().RemoteAddr()
	_, encrypted := s.conn.Conn().(*tls.Conn)
	settings := s.config.TLSConfig
	verified := settings != nil && settings.VerifyConnection != nil
	switch {
	case encrypted && (verified || s.config.ChannelBinding == "require"):
		in.ok("%s uses TLS, and has proved who it is", s.host)
	case peer.Network() == "unix" || isLoopback(peer.String()):
	case encrypted:
		in.warn("%s uses TLS, but its certificate is not verified", s.host).
			fix("set sslmode=verify-full and sslrootcert in upstream.conninfo")
	default:
		in.warn("%s sends WAL, and so all data, without TLS", s.host).
			fix("set ssl = on there, and sslmode=verify-full in upstream.conninfo")
	}
}
