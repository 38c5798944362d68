package testbed

import (
	"crypto/rand"
	"fmt"
	"net"
	"strings"
)

// User is the replication role that every server, proxy and tap knows.
const User = "replicator"

// Password is User's. It is new in each process, since the ports are open to
// everyone on the machine.
var Password = rand.Text()

// Conninfo returns a libpq string that logs in as User. Each extra is
// "key=value", and overrides what comes before it.
func Conninfo(to Endpoint, extra ...string) string {
	return MultiHostConninfo([]Endpoint{to}, extra...)
}

// MultiHostConninfo is Conninfo for several hosts, to be tried in order.
func MultiHostConninfo(to []Endpoint, extra ...string) string {
	var hosts, ports []string
	for _, endpoint := range to {
		host, port, _ := net.SplitHostPort(endpoint.Addr())
		hosts, ports = append(hosts, host), append(ports, port)
	}
	base := fmt.Sprintf("host=%s port=%s user=%s password=%s",
		strings.Join(hosts, ","), strings.Join(ports, ","), User, Password)
	return strings.Join(append([]string{base}, extra...), " ")
}
