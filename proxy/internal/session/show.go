package session

import (
	"cmp"
	"context"
	"maps"
	"net"
	"strconv"
	"strings"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

// show answers from what the proxy knows, and asks the upstream for the rest.
func (s *session) show(ctx context.Context, name string) error {
	own := s.ownSettings()
	if strings.EqualFold(name, "all") {
		return s.showAll(ctx, own)
	}
	for known, value := range own {
		if strings.EqualFold(known, name) {
			return s.sendRow(protocol.Show, []pgserver.Column{pgserver.Text(known)}, value)
		}
	}
	known, value, err := s.upstreamSetting(ctx, name)
	if err != nil {
		return err
	}
	return s.sendRow(protocol.Show, []pgserver.Column{pgserver.Text(known)}, value)
}

func (s *session) showAll(ctx context.Context, own map[string]string) error {
	listed, err := s.upstreamSettings(ctx)
	if err != nil {
		return err
	}
	var rows [][]any
	for _, setting := range listed {
		var value any = setting.value
		if ownValue, isOwn := own[setting.name]; isOwn {
			value = ownValue
		}
		rows = append(rows, []any{setting.name, value, setting.description})
	}
	columns := []pgserver.Column{pgserver.Text("name"), pgserver.Text("setting"), pgserver.Text("description")}
	return pgserver.SendFailed(s.conn.SendRows(columns, rows, string(protocol.Show)))
}

// ownSettings need no upstream: those that clients need in order to stream, and those that the proxy governs.
// max_wal_senders is not one of them, because a standby must match the primary's.
func (s *session) ownSettings() map[string]string {
	file := s.Settings.Get()
	_, port, _ := net.SplitHostPort(s.conn.NetConn().LocalAddr().String()) // sessions come over TCP alone
	ssl := "off"
	if file.TLS.CertFile != "" {
		ssl = "on"
	}
	own := map[string]string{
		"max_replication_slots":     strconv.Itoa(file.Slots.Max),
		"max_slot_wal_keep_size":    file.Buffer.MaxSize.String(),
		"port":                      port,
		"ssl":                       ssl,
		"synchronous_standby_names": file.SynchronousStandbyNames,
		"transaction_read_only":     s.parameters["default_transaction_read_only"],
		"wal_keep_size":             file.Buffer.KeepSize.String(),
		"wal_sender_timeout":        configfile.FormatDuration(*cmp.Or(s.timeout, &file.Clients.Timeout)),
		ballot.Setting:              s.log.State().Standing.Followed.String(), // for the next proxy of a chain
	}
	maps.Copy(own, s.parameters)
	maps.Copy(own, s.Store.Cluster().Settings)
	return own
}
