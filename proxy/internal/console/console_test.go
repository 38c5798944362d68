package console

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func newConsole(f *fixture.Fixture) *Console {
	table := slots.New(f.Settings, f.Store)
	return &Console{
		Settings: f.Settings,
		Store:    f.Store,
		Slots:    table,
		Clients:  fanout.New(f.Settings, f.Store, nil),
		Logger:   f.Logger,
		Ready:    func() error { return nil },
		Status:   func() status.Proxy { return status.Proxy{Slots: table.Status()} },
		Sessions: func() []*pgserver.Conn { return nil },
	}
}

func dial(t *testing.T, f *fixture.Fixture, c *Console) *consoleclient.Client {
	client, err := consoleclient.Dial(t.Context(), f.Listen(c.Serve))
	f.Must(err)
	t.Cleanup(client.Close)
	return client
}

func TestTheTableIsInOrderAndEachCommandCanBeFound(t *testing.T) {
	commands := new(Console).commands(t.Context(), nil)
	if !slices.IsSortedFunc(commands, func(a, b command) int { return strings.Compare(a.name, b.name) }) {
		t.Error("the commands are out of order")
	}
	for _, c := range commands {
		words := strings.Fields(strings.ToLower(c.name) + " " + c.arguments)
		if found, _, err := find(commands, words); err != nil || found.name != c.name {
			t.Errorf("%s is found as %q, %v", c.name, found.name, err)
		}
		if _, _, err := find(commands, append(words, "more")); err == nil || !strings.Contains(err.Error(), "usage") {
			t.Errorf("%s with an argument too many: %v", c.name, err)
		}
	}
}

func TestBadCommandsAreRefusedWithTheirCause(t *testing.T) {
	f := fixture.New(t)
	client := dial(t, f, newConsole(f))
	refused := func(command, cause string) {
		t.Helper()
		if _, err := client.Run(t.Context(), command); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", command, err, cause)
		}
	}
	refused("SHOW FENCE", "holds no WAL")
	f.StartLog()
	refused("SHOW NOTHING", "unknown console command 'SHOW NOTHING'")
	refused("DROP SLOT", "usage: DROP SLOT name")
	refused("CREATE SLOT a 0/0", "not a position in the WAL")
	refused("CREATE SLOT a 16", "not a position such as")
	refused("IMPORT SLOT a 0/0 2 0", "not a transaction id")
	refused("FENCE first", "not a timeline")
	refused("RELEASE '' 0/1", "application_name is empty")
	refused("RESUME NOW", "usage: RESUME [FORCE]")
	refused("DISCONNECT nobody", "no client has the id")
}

func TestAnEditReturnsTheSlotsRow(t *testing.T) {
	f := fixture.New(t)
	c := newConsole(f)
	f.StartLog()
	rows, err := dial(t, f, c).Run(t.Context(), "IMPORT SLOT", "a", fixture.Start, 500, 0)
	f.Must(err)
	row := rows[0]
	if row["name"] != "a" || row["restart_lsn"] != "0/100000" || row["xmin"] != "500" || row["catalog_xmin"] != "" {
		t.Errorf("got %v", row)
	}
}

func TestAColumnKeepsItsTypeWhenItIsNull(t *testing.T) {
	known := describeClient(status.Client{FlushLag: &status.Lag{Bytes: 1}, Flush: 1, Xmin: 3, Since: time.Now()})
	unknown := describeClient(status.Client{})
	if !slices.Equal(known.columns(), unknown.columns()) {
		t.Errorf("the columns are %v, and then %v", known.columns(), unknown.columns())
	}
	for i, cell := range unknown {
		if cell.column == "flush_lag_bytes" && (unknown.row()[i] != nil || known.row()[i] != uint64(1)) {
			t.Errorf("an unknown lag is %v, and a known one %v", unknown.row()[i], known.row()[i])
		}
	}
}
