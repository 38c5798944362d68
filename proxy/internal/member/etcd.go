package member

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

// maxAnswer is room for thousands of members.
const maxAnswer = 8 << 20

// etcd is the proxy's key, and its connection to the cluster's others.
type etcd struct {
	name   string
	prefix string
	ttl    time.Duration

	client *clientv3.Client // nil while there is no connection
	lease  clientv3.LeaseID // zero while there is none
	// revision and stored are those of the key at the last read. They are zero if it was not there.
	revision int64
	stored   string
	storedOn clientv3.LeaseID
}

func (e *etcd) key() string { return e.prefix + "members/" + e.name }

// connect does nothing if there is a connection. It ends with ctx.
func (e *etcd) connect(ctx context.Context, settings *config.Etcd3) (err error) {
	if e.client != nil {
		return nil
	}
	options := clientv3.Config{
		Context:            ctx,
		Endpoints:          settings.URLs,
		Username:           settings.User,
		Password:           string(settings.Password),
		DialTimeout:        stepTimeout,
		MaxCallRecvMsgSize: maxAnswer,
		Logger:             zap.NewNop(),
	}
	if settings.UsesTLS() {
		files := transport.TLSInfo{
			TrustedCAFile: settings.CAFile, CertFile: settings.CertFile, KeyFile: settings.KeyFile,
		}
		options.TLS, err = files.ClientConfig()
		if err != nil {
			return err
		}
	}
	e.client, err = clientv3.New(options)
	return err
}

func (e *etcd) hangUp() {
	if e.client != nil {
		e.client.Close()
		e.client = nil
	}
}

func (e *etcd) read(ctx context.Context) (cluster, error) {
	answer, err := e.client.Txn(ctx).Then(
		clientv3.OpGet(e.prefix+"initialize"),
		clientv3.OpGet(e.prefix+"leader"),
		clientv3.OpGet(e.prefix+"config"),
		clientv3.OpGet(e.prefix+"members/", clientv3.WithPrefix()),
	).Commit()
	if err != nil {
		return cluster{}, err
	}
	c := cluster{members: map[string]entry{}}
	e.revision = 0
	e.stored = ""
	for _, part := range answer.Responses {
		for _, pair := range part.GetResponseRange().GetKvs() {
			c.take(strings.TrimPrefix(string(pair.Key), e.prefix), pair.Value)
			if string(pair.Key) == e.key() {
				e.revision = pair.ModRevision
				e.stored = string(pair.Value)
				e.storedOn = clientv3.LeaseID(pair.Lease)
			}
		}
	}
	return c, nil
}

// take notes one key. As Patroni does, it reads what it cannot parse as empty.
func (c *cluster) take(key string, value []byte) {
	switch key {
	case "initialize":
		c.systemID = string(value)
	case "leader":
		c.leader = string(value)
	case "config":
		decoder := json.NewDecoder(bytes.NewReader(value))
		decoder.UseNumber()
		_ = decoder.Decode(&c.config)
	default:
		var member entry
		_ = json.Unmarshal(value, &member)
		c.members[strings.TrimPrefix(key, "members/")] = member
	}
}

// hold keeps the key for another ttl, with this value.
func (e *etcd) hold(ctx context.Context, own entry) error {
	if err := e.renewLease(ctx); err != nil {
		return err
	}
	value, err := json.Marshal(own)
	if err != nil || (string(value) == e.stored && e.storedOn == e.lease) {
		return err
	}
	// If the key has changed since the read, the next step sees whose it is.
	_, err = e.client.Txn(ctx).
		If(clientv3.Compare(clientv3.ModRevision(e.key()), "=", e.revision)).
		Then(clientv3.OpPut(e.key(), string(value), clientv3.WithLease(e.lease))).
		Commit()
	return err
}

func (e *etcd) renewLease(ctx context.Context) error {
	if e.lease != 0 {
		_, err := e.client.KeepAliveOnce(ctx, e.lease)
		if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
	}
	granted, err := e.client.Grant(ctx, int64(e.ttl.Seconds()))
	if err != nil {
		return fmt.Errorf("asking for a lease: %w", err)
	}
	e.lease = granted.ID
	return nil
}

// release removes the key at once. If it cannot, the lease soon does.
func (e *etcd) release(ctx context.Context) {
	if e.client != nil && e.lease != 0 {
		_, _ = e.client.Revoke(ctx, e.lease)
	}
}
