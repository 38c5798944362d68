package handover

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgclient"
)

// A handover changes the standby through ALTER SYSTEM. What postgresql.auto.conf
// said before rides at the end of the temporary primary_conninfo, so one atomic
// write both makes the change and records how to undo it. It poses as
// sslpassword, which libpq never sends and PostgreSQL shows to superusers only.
const (
	conninfoSetting = "primary_conninfo"
	originalsTag    = "walproxy-handover."

	// PostgreSQL logs each changed setting with its value, password and all, so
	// it is muted for that moment. unmutedSetting holds the level to go back to.
	logLevelSetting = "log_min_messages"
	unmutedSetting  = "walproxy.log_min_messages"
)

// alongside are the settings that would keep the standby from streaming at once.
var alongside = map[string]string{"primary_slot_name": "", "recovery_min_apply_delay": "0"}

// autoConf is what ALTER SYSTEM has set.
type autoConf map[string]string

func (s *standby) readAutoConf(ctx context.Context) (autoConf, error) {
	rows, err := s.query(ctx, "reading its settings",
		"select lower(name), setting from pg_file_settings "+
			"where sourcefile like '%/postgresql.auto.conf' and name is not null order by seqno")
	conf := autoConf{}
	for _, row := range rows {
		conf[row[0]] = row[len(row)-1]
	}
	return conf, err
}

// originals returns the settings that a handover changes, as they were before any did.
func (conf autoConf) originals() (originals autoConf, changed bool, err error) {
	originals = autoConf{}
	if _, encoded, found := strings.Cut(conf[conninfoSetting], "sslpassword="+originalsTag); found {
		text, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || json.Unmarshal(text, &originals) != nil {
			return nil, true, errors.New(
				"the standby's primary_conninfo is an earlier handover's, and has been edited: " +
					"set it anew by hand")
		}
		return originals, true, nil
	}
	for name, value := range conf {
		if _, ours := alongside[name]; ours || name == conninfoSetting {
			originals[name] = value
		}
	}
	return originals, false, nil
}

// hasChanges finds what a handover that was killed has left behind.
func (s *standby) hasChanges(ctx context.Context) (bool, error) {
	conf, err := s.readAutoConf(ctx)
	_, muted := conf[unmutedSetting]
	return muted || strings.Contains(conf[conninfoSetting], originalsTag), err
}

// pointAt makes the standby stream from a proxy, logged in as this handover is.
func (s *standby) pointAt(ctx context.Context, p *proxy, name string) error {
	conf, err := s.readAutoConf(ctx)
	if err != nil {
		return err
	}
	originals, _, err := conf.originals()
	if err != nil {
		return err
	}
	conninfo, err := temporaryConninfo(p, name, originals)
	if err != nil {
		return err
	}
	s.changed = true
	return s.whileMuted(ctx, func() error {
		err := s.alter(ctx, conninfoSetting, autoConf{conninfoSetting: conninfo})
		for name := range alongside {
			if err == nil {
				err = s.alter(ctx, name, alongside)
			}
		}
		if err != nil {
			return err
		}
		return s.reload(ctx, conninfoSetting, func(value string) bool { return value == conninfo })
	})
}

func temporaryConninfo(p *proxy, name string, originals autoConf) (string, error) {
	// The user and the password may have come from our environment or password file.
	login, err := p.conninfo.With("dbname", consoleproto.Database).Config(p.host)
	if err != nil {
		return "", err
	}
	conninfo := p.conninfo.
		With("host", p.host.Name).
		With("port", strconv.Itoa(int(p.host.Port))).
		With("user", login.User).
		With("password", login.Password).
		With("application_name", name).
		With("target_session_attrs", "any").
		With("sslpassword", "")
	text, err := json.Marshal(originals)
	// Last and unquoted, because a walreceiver keeps only the first 1023 bytes.
	return strings.TrimSuffix(string(conninfo), "''") + originalsTag + base64.RawURLEncoding.EncodeToString(text), err
}

// restore undoes pointAt.
func (s *standby) restore(ctx context.Context) error {
	conf, err := s.readAutoConf(ctx)
	if err != nil {
		return err
	}
	originals, changed, err := conf.originals()
	if err != nil {
		return err
	}
	return s.whileMuted(ctx, func() error {
		for name := range alongside {
			if changed && err == nil {
				err = s.alter(ctx, name, originals)
			}
		}
		if changed && err == nil { // last, since it holds the originals
			err = s.alter(ctx, conninfoSetting, originals)
		}
		if err != nil {
			return err
		}
		return s.reload(ctx, conninfoSetting, func(value string) bool { return !strings.Contains(value, originalsTag) })
	})
}

// whileMuted leaves the server muted after an error, for restore to put right.
func (s *standby) whileMuted(ctx context.Context, change func() error) error {
	if fixed, err := s.onCommandLine(ctx, logLevelSetting); err != nil {
		return err
	} else if fixed {
		return change()
	}
	conf, err := s.readAutoConf(ctx)
	if err != nil {
		return err
	}
	level, muted := conf[unmutedSetting]
	if !muted {
		level = conf[logLevelSetting]
	}
	unmuted := autoConf{}
	if level != "" {
		unmuted[logLevelSetting] = level
	}
	for _, step := range []func() error{
		func() error { return s.introduce(ctx, unmutedSetting) },
		func() error { return s.alter(ctx, unmutedSetting, autoConf{unmutedSetting: level}) },
		func() error { return s.alter(ctx, logLevelSetting, autoConf{logLevelSetting: "fatal"}) },
		func() error { return s.reload(ctx, logLevelSetting, nil) },
		change,
		func() error { return s.alter(ctx, logLevelSetting, unmuted) },
		func() error { return s.alter(ctx, unmutedSetting, nil) },
		func() error { return s.reload(ctx, logLevelSetting, nil) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// introduce makes a setting of ours known to the session, without giving it a
// value. Before 17, ALTER SYSTEM takes no other names.
func (s *standby) introduce(ctx context.Context, name string) error {
	_, err := s.query(ctx, "setting up the session", fmt.Sprintf("set %s = ''; reset %[1]s", name))
	return err
}

// setBallot makes the standby show a ballot, or none, to every connection from now on.
func (s *standby) setBallot(ctx context.Context, b ballot.Ballot) error {
	if err := s.introduce(ctx, ballot.Setting); err != nil {
		return err
	}
	conf := autoConf{}
	if b != 0 {
		conf[ballot.Setting] = b.String()
	}
	if err := s.alter(ctx, ballot.Setting, conf); err != nil {
		return err
	}
	return s.reload(ctx, ballot.Setting, func(value string) bool { return b == 0 || value == b.String() })
}

// alter makes postgresql.auto.conf agree with conf on one setting.
func (s *standby) alter(ctx context.Context, name string, conf map[string]string) error {
	sql := "alter system reset " + name
	if value, set := conf[name]; set {
		sql = fmt.Sprintf("alter system set %s = %s", name, pgclient.Literal(value))
	}
	_, err := s.query(ctx, "changing "+name, sql)
	return err
}

func (s *standby) onCommandLine(ctx context.Context, name string) (bool, error) {
	sql := "select source from pg_settings where name = " + pgclient.Literal(name)
	row, err := s.row(ctx, "reading its settings", sql, 1)
	return err == nil && row[0] == "command line", err
}

// reload waits until the server has read its files again and, unless applied is
// nil, a setting has the value that it accepts.
func (s *standby) reload(ctx context.Context, name string, applied func(value string) bool) error {
	purpose := "waiting for a reload to apply " + name + " (an error in its configuration files prevents that)"
	before, err := s.row(ctx, purpose, "select pg_conf_load_time(), pg_reload_conf()", 2)
	for err == nil {
		var now []string
		sql := fmt.Sprintf("select pg_conf_load_time(), current_setting(%s), pg_sleep(0.002)", pgclient.Literal(name))
		now, err = s.row(ctx, purpose, sql, 3)
		if err == nil && now[0] != before[0] && (applied == nil || applied(now[1])) {
			break
		}
	}
	return err
}
