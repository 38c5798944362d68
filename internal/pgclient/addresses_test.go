package pgclient

import (
	"context"
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestATargetChoosesAmongTheAddressesOfOneName(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	primary := bed.Primary("primary")
	standby := bed.Standby("standby", primary)
	conninfo := connstring.Conninfo(testbed.Conninfo(primary, "connect_timeout=60"))
	for _, c := range []struct {
		target         connstring.Target
		servers        []*testbed.Postgres
		wantInRecovery bool
	}{
		{"any", []*testbed.Postgres{standby, primary}, true},
		{"read-write", []*testbed.Postgres{standby, primary}, false},
		{"prefer-standby", []*testbed.Postgres{primary, standby}, true},
		{"prefer-standby", []*testbed.Postgres{primary, primary}, false},
		{"primary", []*testbed.Postgres{standby, standby}, true}, // for the caller to refuse
	} {
		host, err := conninfo.OnlyHost()
		bed.Must(err)
		config, err := ReplicationConfig(conninfo, host, nil)
		bed.Must(err)
		config.LookupFunc = func(context.Context, string) (addresses []string, _ error) {
			for _, server := range c.servers { // pgconn lets an address have a port of its own
				addresses = append(addresses, fmt.Sprintf("127.0.0.1:%d", server.Port))
			}
			return addresses, nil
		}
		config.LookupFunc = lookUpWanted(config, host, c.target)
		conn, err := Connect(t.Context(), host, config)
		bed.Must(err)
		if conn.InRecovery() != c.wantInRecovery {
			t.Errorf("%s: InRecovery is %t", c.target, conn.InRecovery())
		}
		conn.Close()
	}
}
