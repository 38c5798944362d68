// Package session serves the clients that take the proxy for PostgreSQL. It
// answers replication commands itself, relays base backups and the SHOW of other
// settings to the upstream, and passes SQL connections through.
package session

import (
	"context"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Upstream is what sessions need of a *follow.Follower.
type Upstream interface {
	Ready() error
	Outage() time.Duration
	LacksWalsender() bool
	CurrentHost(context.Context) (connstring.Host, error)
	CanFollow(context.Context, *pgclient.Conn) error
}

// Handler is what all sessions share.
type Handler struct {
	Settings *settings.Live
	Store    *store.Store
	Slots    *slots.Table
	Clients  *fanout.Clients
	Upstream Upstream
	Logger   *zap.Logger
	Refusals Refusals
	Status   func() status.Proxy

	detours      detours
	backupStarts backupStarts
	// showTurn is held by the one SHOW that is asking the upstream.
	showTurn     chan struct{}
	makeShowTurn sync.Once
}

// session is a client's physical replication connection. Its state belongs to
// the connection's goroutine, which runs one command at a time.
type session struct {
	*Handler
	conn       *pgserver.Conn
	log        *store.Log
	logger     *zap.Logger
	parameters map[string]string
	relay      relay
	// timeout is the client's own wal_sender_timeout, or nil.
	timeout *time.Duration
}

// Serve serves a client that has logged in, until it leaves. It returns what the client should be told last.
func (h *Handler) Serve(ctx context.Context, conn *pgserver.Conn, mode pgserver.Mode) error {
	logger := h.Logger.With(zap.Uint32("client", conn.ID),
		zap.String("application_name", conn.ApplicationName()), zap.String("address", conn.Address()))
	if mode != pgserver.Physical {
		conn.Require(keepsPassThrough(conn.User))
		conn.SetActivity(status.PassThrough)
		return h.passThrough(ctx, conn, mode, logger)
	}
	if err := h.Upstream.Ready(); err != nil {
		return pgserver.Errorf(pgerrcode.CannotConnectNow, "the database system is starting up: %v", err)
	}
	log, err := h.Store.Log()
	if err != nil {
		return err
	}
	timeout, err := conn.SenderTimeout()
	if err != nil {
		logger.Warn("refused a client's startup parameters", zap.Error(err))
		return err
	}
	s := &session{Handler: h, conn: conn, log: log, logger: logger, timeout: timeout}
	s.relay = relay{settings: h.Settings, upstream: h.Upstream, starts: &h.backupStarts, client: conn}
	s.parameters = s.reportedParameters()
	defer h.Slots.DropTemporary(conn.ID)
	defer s.relay.close()
	if err := conn.Ready(s.parameters); err != nil {
		return pgserver.SendFailed(err)
	}
	return conn.ServeQueries(ctx, s.query)
}

func (s *session) query(ctx context.Context, text string) error {
	command, err := protocol.ParseCommand(text)
	if err == nil {
		err = s.run(ctx, command, text)
	}
	if err == nil {
		return nil
	}
	s.Slots.DropTemporary(s.conn.ID) // as PostgreSQL does
	if !pgserver.IsHangUp(err) && ctx.Err() == nil {
		s.logger.Warn("a client's command failed", zap.String("command", string(command.Verb)), zap.Error(err))
		if command.Verb == protocol.StartReplication {
			s.Refusals.note(s.asker(), err, time.Now())
		}
	}
	return err
}

// reportedParameters are sent at login. A proxy that has lost its upstream
// looks like a standby, so target_session_attrs=read-write passes it over.
func (s *session) reportedParameters() map[string]string {
	readOnly := "off"
	if (s.Upstream.Outage() > 0 || s.isBetterOffElsewhere()) && !s.isGranted() {
		readOnly = "on"
	}
	parameters := s.Store.Cluster().Reported()
	maps.Copy(parameters, map[string]string{
		"application_name":              s.conn.ApplicationName(),
		"client_encoding":               "UTF8",
		"DateStyle":                     "ISO, MDY",
		"IntervalStyle":                 "postgres",
		"is_superuser":                  "off",
		"session_authorization":         s.conn.User.Name,
		"standard_conforming_strings":   "on",
		"in_hot_standby":                readOnly,
		"default_transaction_read_only": readOnly,
		protocol.ParamRole:              "proxy",
	})
	return parameters
}

func (s *session) asker() asker { return askerAt(s.conn.ApplicationName(), s.conn.Address()) }

// isGranted reports that a handover has released the held tail to this client.
func (s *session) isGranted() bool { return s.Clients.IsGranted(s.conn.ApplicationName()) }
