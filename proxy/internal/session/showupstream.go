package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
)

const (
	// showTimeout bounds a question to the upstream, with the wait for its turn.
	showTimeout = 10 * time.Second
	// maxShown bounds the upstream's answer. SHOW ALL takes some 40 kB.
	maxShown = 4 << 20
)

// restrictedSettings are those that some version of PostgreSQL shows only to superusers and to pg_read_all_settings.
var restrictedSettings = []string{
	"config_file", "data_directory", "dynamic_library_path", "extension_control_path", "external_pid_file",
	"hba_file", "ident_file", "jit_provider", "krb_server_keyfile", "log_directory", "log_filename",
	"oauth_validator_libraries", "output_plugin_libraries", "primary_conninfo", "session_preload_libraries",
	"shared_preload_libraries", "ssl_ciphers", "ssl_dh_params_file", "ssl_ecdh_curve", "ssl_groups",
	"ssl_max_protocol_version", "ssl_min_protocol_version", "ssl_passphrase_command", "ssl_tls13_ciphers",
	"stats_temp_directory", "unix_socket_directories",
	"extension_destdir", // only in Debian's builds
}

// mayBeRestricted includes every extension's settings, since nothing tells which of those are.
func mayBeRestricted(name string) bool {
	return strings.Contains(name, ".") || slices.Contains(restrictedSettings, name)
}

// upstreamSetting returns a setting's name as the upstream spells it, and its value.
func (h *Handler) upstreamSetting(ctx context.Context, name string) (known string, value []byte, err error) {
	quoted := `"` + strings.NewReplacer(`"`, `""`, ".", `"."`).Replace(name) + `"`
	answer, err := h.showUpstream(ctx, quoted, 1)
	if err != nil {
		return "", nil, err
	}
	if answer.privileged && mayBeRestricted(answer.firstColumn) {
		return "", nil, &pgserver.Error{
			Code:    pgerrcode.InsufficientPrivilege,
			Message: fmt.Sprintf("permission denied to examine %q", name),
			Hint:    "walproxy does not lend the right of its upstream role to read all settings.",
		}
	}
	return answer.firstColumn, answer.rows[0][0], nil
}

// setting is a row of SHOW ALL. Nil is NULL.
type setting struct {
	name               string
	value, description []byte
}

// upstreamSettings returns those of SHOW ALL that any role may see.
func (h *Handler) upstreamSettings(ctx context.Context) (all []setting, err error) {
	answer, err := h.showUpstream(ctx, "ALL", 3)
	if err != nil {
		return nil, err
	}
	for _, row := range answer.rows {
		if name := string(row[0]); !answer.privileged || !mayBeRestricted(name) {
			all = append(all, setting{name: name, value: row[1], description: row[2]})
		}
	}
	return all, nil
}

// shown is the upstream's answer to SHOW. It has at least one row.
type shown struct {
	firstColumn string
	rows        [][][]byte
	// privileged is set if the proxy's role may see more than any role does.
	privileged bool
}

// showUpstream logs in for one question, and for one client at a time. So however
// many clients ask or stay idle, they cannot take the walsender that the proxy itself needs.
func (h *Handler) showUpstream(query context.Context, what string, columns int) (shown, error) {
	ctx, cancel := context.WithTimeout(query, showTimeout)
	defer cancel()
	h.makeShowTurn.Do(func() { h.showTurn = make(chan struct{}, 1) })
	select {
	case h.showTurn <- struct{}{}:
		defer func() { <-h.showTurn }()
	case <-ctx.Done():
		return shown{}, needsUpstream(query, ctx.Err())
	}
	// The proxy's own options would pass for the server's values.
	conn, err := dialUpstream(ctx, h.Upstream, h.Settings.Get().Conninfo().Without("options"), pgclient.ProbeName)
	if err != nil {
		return shown{}, needsUpstream(query, err)
	}
	defer conn.Close()
	answer, err := readShown(ctx, conn, what, columns)
	if err == nil {
		answer.privileged, err = isPrivileged(ctx, conn)
	}
	if err != nil && !pgclient.IsRefusal(err) {
		return shown{}, needsUpstream(query, err)
	}
	return answer, err
}

func readShown(ctx context.Context, conn *pgclient.Conn, what string, columns int) (answer shown, err error) {
	size := 0
	results := conn.Exec(ctx, "SHOW "+what)
	for results.NextResult() {
		for reader := results.ResultReader(); reader.NextRow(); {
			var row [][]byte
			for _, value := range reader.Values() {
				row = append(row, slices.Clone(value))
				size += 1 + len(value)
			}
			if len(row) != columns || len(reader.FieldDescriptions()) != columns || size > maxShown {
				return shown{}, errors.New("its answer to SHOW is malformed or too large")
			}
			answer.firstColumn = reader.FieldDescriptions()[0].Name
			answer.rows = append(answer.rows, row)
		}
	}
	if err := results.Close(); err != nil {
		return shown{}, err
	}
	if len(answer.rows) == 0 {
		return shown{}, errors.New("its answer to SHOW is empty")
	}
	return answer, nil
}

// isPrivileged looks for a restricted setting in SHOW ALL. To ask for that setting itself would log an error upstream.
func isPrivileged(ctx context.Context, conn *pgclient.Conn) (bool, error) {
	if conn.Role() != "" { // another proxy lends no more than this one
		return false, nil
	}
	all, err := readShown(ctx, conn, "ALL", 3)
	return slices.ContainsFunc(all.rows, func(row [][]byte) bool { return string(row[0]) == "data_directory" }), err
}
