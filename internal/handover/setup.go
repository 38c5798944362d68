package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/quorum"
)

// setup is the standby's settings that bear on a handover.
type setup struct {
	// rule is its synchronous_standby_names, and name its application_name on its own upstream.
	rule *quorum.Rule
	name string
	// target names the setting of a recovery target, if it has one.
	target            string
	targetTimeline    string
	hasRestoreCommand bool
	// fixed says why no setting can be changed, and fixedConninfo why primary_conninfo cannot.
	fixed, fixedConninfo error
}

// An error in a file, other than a value that does not apply, makes a reload change nothing.
const setupQuery = `select current_setting('synchronous_standby_names'), current_setting('primary_conninfo'),
	current_setting('cluster_name'), current_setting('recovery_target_timeline'),
	(select min(name) from pg_settings where name ~ '^recovery_target(_lsn|_name|_time|_xid)?$' and setting <> ''),
	current_setting('allow_alter_system', true),
	(select source from pg_settings where name = 'primary_conninfo'),
	(select min(concat_ws(':', sourcefile, sourceline)) from pg_file_settings
		where error <> 'setting could not be applied' and error !~ 'without restarting'),
	current_setting('restore_command') <> ''`

func (s *standby) readSetup(ctx context.Context) (setup, error) {
	row, err := s.row(ctx, "reading its settings", setupQuery, 9)
	if err != nil {
		return setup{}, err
	}
	names, conninfo, clusterName := row[0], connstring.Conninfo(row[1]), row[2]
	allowAlterSystem, conninfoSource, brokenLine := row[5], row[6], row[7]
	rule, err := quorum.Parse(names)
	if err != nil {
		return setup{}, fmt.Errorf("the standby's synchronous_standby_names: %w", err)
	}
	found := setup{
		rule:              rule,
		name:              cmp.Or(conninfo.ApplicationName(), clusterName, "walreceiver"),
		targetTimeline:    row[3],
		target:            row[4],
		hasRestoreCommand: row[8] == "t",
	}
	if allowAlterSystem == "off" {
		found.fixed = errors.New("its allow_alter_system is off")
	} else if brokenLine != "" {
		found.fixed = fmt.Errorf("its configuration has an error at %s, which prevents a reload", brokenLine)
	}
	if conninfoSource == "command line" {
		found.fixedConninfo = errors.New("its primary_conninfo is set on its command line")
	}
	return found, nil
}

// mayEnter reports whether recovery would go on into a later timeline.
func (s setup) mayEnter(timeline uint32) bool {
	number, _ := strconv.ParseUint(s.targetTimeline, 0, 32) // zero for "current"
	return s.targetTimeline == "latest" || uint32(number) >= timeline
}

// tryAltering has ALTER SYSTEM write its file with no change. It returns the server's refusal, as of a read-only file.
func (s *standby) tryAltering(ctx context.Context) (refusal, err error) {
	const unused = "walproxy.unused"
	if err := s.introduce(ctx, unused); err != nil {
		return nil, err
	}
	err = s.alter(ctx, unused, nil)
	var refused *pgconn.PgError
	if errors.As(err, &refused) && refused.Severity == "ERROR" {
		return fmt.Errorf("ALTER SYSTEM fails: %s", refused.Message), nil
	}
	return nil, err
}
