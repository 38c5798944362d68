package check

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// checkTap logs in to the primary's tap, and to those that a failover would lead to.
func checkTap(ctx context.Context, in *inspection) {
	if in.file.Upstream.Tap == "" || in.primary == nil {
		return
	}
	if !in.primary.isProxy() {
		checkSyncMethod(ctx, in)
	}
	seen := map[connstring.Host]bool{}
	for _, s := range append([]*server{in.primary}, in.servers...) {
		tap, err := connstring.TapHost(in.file.Upstream.Tap, s.host)
		if err != nil {
			in.fail("upstream.tap: %v", err)
			return
		}
		if s.err == nil && !seen[tap] {
			seen[tap] = true
			reachTap(ctx, in, tap, s)
		}
	}
}

func reachTap(ctx context.Context, in *inspection, tap connstring.Host, s *server) {
	level := levelError
	if s != in.primary {
		level = levelWarning
	}
	var id pgclient.Identity
	params := map[string]string{"application_name": applicationName}
	conn, err := pgclient.DialTap(ctx, in.conninfo(), tap, s.host, params)
	if err == nil {
		defer conn.Close()
		id, err = conn.Identify(ctx)
	}
	switch {
	case pgclient.HasCode(err, pgerrcode.InvalidPassword),
		pgclient.HasCode(err, pgerrcode.InvalidAuthorizationSpecification):
		in.add(level, "the tap refuses the login: %v", err).
			fix("list %s, with the password of upstream.conninfo, in the tap's users", s.config.User)
	case err != nil && isTLSFailure(err):
		in.add(level, "cannot use the tap: %v", err).
			fix("give the tap a certificate that passes the sslmode and sslrootcert of upstream.conninfo")
	case err != nil:
		in.add(level, "cannot use the tap: %v", err).
			fix("run `walproxy tap` beside %s, listening on %s, or correct upstream.tap", s.host, tap)
	case id.SystemID != s.SystemID:
		in.add(level, "the tap at %s reads another cluster: its system identifier is %d, and that of %s is %d",
			tap, id.SystemID, s.host, s.SystemID).
			fix("correct the tap's wal_dir, or upstream.tap")
	default:
		in.ok("the tap at %s reads this cluster's WAL", tap)
		checkHorizon(ctx, in, tap, s)
	}
}

func checkSyncMethod(ctx context.Context, in *inspection) {
	if method, _ := in.show(ctx, "wal_sync_method"); method == "open_datasync" || method == "open_sync" {
		in.warn("with wal_sync_method = %s the write is the flush, so the tap gains nothing", method).
			fix("set wal_sync_method = fdatasync, or remove upstream.tap")
	}
}

// inspectTap checks a tap's own file, on the primary's host.
func inspectTap(path string) (*Findings, error) {
	file, err := config.LoadTap(path)
	if err != nil {
		return nil, err
	}
	found := &Findings{topic: "config"}
	found.ok("%s is valid for a tap", path)
	found.topic = "access"
	checkAccess(found, file.Listen, file.Access)
	found.topic = "wal_dir"
	if err := readAnySegment(file.WALDir); err != nil {
		found.fail("%s: %v", file.WALDir, err).
			fix("set wal_dir to the server's pg_wal, and run the tap as a user that can read it")
	} else {
		found.ok("%s holds WAL that this user can read", file.WALDir)
	}
	return found, nil
}

func readAnySegment(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return errors.Unwrap(err)
	}
	err = errors.New("it holds no WAL segment")
	for _, entry := range entries {
		if !wal.IsSegmentName(entry.Name()) {
			continue
		}
		var segment *os.File
		segment, err = os.Open(filepath.Join(dir, entry.Name()))
		if err == nil { // one may have just been recycled
			return segment.Close()
		}
	}
	return err
}
