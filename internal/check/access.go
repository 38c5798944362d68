package check

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// renewalNotice is short enough that automatically renewed certificates never reach it.
const renewalNotice = 14 * 24 * time.Hour

func checkProxyAccess(_ context.Context, in *inspection) {
	checkAccess(in.Findings, in.file.Listen, in.file.Access)
}

// checkAccess looks at what the clients of a proxy or a tap will meet.
func checkAccess(found *Findings, listen string, access config.Access) {
	if _, err := pgserver.NewPolicy(access); err != nil {
		found.fail("%v", err).
			fix("name PEM files that this user can read, with an unencrypted key that matches the certificate")
		return
	}
	if access.TLS.CertFile != "" {
		checkCertificate(found, access.TLS)
	}
	optional := func(u config.User) bool { return !access.TLS.Required && !u.RequireTLS && !u.RequireCert }
	switch {
	case isLoopback(listen):
		found.ok("only clients on this host can reach %s", listen)
	case access.TLS.CertFile == "":
		found.warn("%s sends WAL, and so all data, without TLS", listen).
			fix("set tls.cert_file, tls.key_file and tls.required")
	case slices.ContainsFunc(access.Users, optional):
		found.warn("clients of %s may do without TLS", listen).fix("set tls.required: true")
	default:
		found.ok("every client of %s must use TLS", listen)
	}
}

func checkCertificate(found *Findings, files config.TLS) {
	const renew = "replace tls.cert_file, and reload"
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		found.fail("%v", err)
		return
	}
	from, until := pair.Leaf.NotBefore, pair.Leaf.NotAfter
	switch now := time.Now(); {
	case now.Before(from):
		found.fail("the TLS certificate is not valid before %s", from.Format(time.RFC3339)).
			fix("correct this host's clock, or " + renew)
	case now.After(until):
		found.fail("the TLS certificate expired on %s", until.Format(time.DateOnly)).fix(renew)
	case until.Sub(now) < renewalNotice:
		found.warn("the TLS certificate expires on %s", until.Format(time.DateOnly)).fix(renew)
	default:
		found.ok("the TLS certificate is valid until %s", until.Format(time.DateOnly))
	}
	if info, err := os.Stat(files.KeyFile); err == nil && info.Mode().Perm()&0o007 != 0 {
		found.warn("tls.key_file is open to every user of this host").fix("chmod o= %s", files.KeyFile)
	}
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

func checkListen(ctx context.Context, in *inspection) {
	if !in.stopped {
		return
	}
	addresses := []struct{ key, address string }{{"listen", in.file.Listen}, {"admin.listen", in.file.Admin.Listen}}
	for _, each := range addresses {
		if each.address == "" {
			continue
		}
		switch listener, err := new(net.ListenConfig).Listen(ctx, "tcp", each.address); {
		case err == nil:
			listener.Close()
			in.ok("%s is free for %s", each.address, each.key)
		case errors.Is(err, syscall.EADDRINUSE): // perhaps by what this proxy is about to replace
			in.warn("%s is in use", each.address).fix("stop what listens there, or change %s", each.key)
		default:
			in.fail("%v", err).fix("set %s to an address of this host", each.key)
		}
	}
}

// checkPassthrough tries each login that the proxy would make for its users.
func checkPassthrough(ctx context.Context, in *inspection) {
	for _, user := range in.file.Users {
		if !user.Passthrough || in.primary == nil {
			continue
		}
		host := in.primary.host
		settings, err := pgclient.ConfigFor(in.conninfo(), host, pgclient.Login{
			User: user.Name, Password: string(user.Password),
			Params: map[string]string{"database": defaultDatabase, "application_name": applicationName},
		})
		var conn *pgclient.Conn
		if err == nil {
			conn, err = pgclient.Connect(ctx, host, settings)
		}
		switch {
		case err == nil:
			conn.Close()
			in.ok("user %q can log in to %s", user.Name, host)
		case pgclient.HasCode(err, pgerrcode.InvalidPassword):
			in.fail("%v", err).fix("give user %q the same password here as in PostgreSQL", user.Name)
		default: // it may be meant for another database
			in.warn("user %q, database %s: %v", user.Name, defaultDatabase, err).
				fix("make sure that pg_hba.conf lets it in from this host, by password, to the databases that it needs")
		}
	}
}
