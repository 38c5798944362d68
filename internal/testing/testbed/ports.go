package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"

	"golang.org/x/sys/unix"
)

// Below the ephemeral range, so that no outgoing connection takes the port of a
// server that is down for the moment.
const firstPort, portCount = 10000, 10000

// A Port is a TCP port on loopback.
type Port int

// Addr returns host:port.
func (p Port) Addr() string { return fmt.Sprintf("127.0.0.1:%d", p) }

// An Endpoint is anything to connect to: a Port, or what listens on one.
type Endpoint interface{ Addr() string }

// ReservePort returns a free port that no other Bed, in any process, will
// choose while this one lasts.
func (b *Bed) ReservePort() Port {
	b.Helper()
	for range portCount {
		port := Port(firstPort + rand.IntN(portCount))
		// An abstract socket is a machine-wide lock that dies with its owner.
		lock, err := net.Listen("unix", fmt.Sprintf("@walproxy-testbed-%d", port))
		if err != nil {
			continue
		}
		b.Cleanup(func() { lock.Close() })
		if port.isFree() {
			return port
		}
	}
	b.Fatalf("no free port")
	return 0
}

// isFree binds without listening. A child that is being forked shares the
// socket for a moment, and a listening one would keep the server out.
func (p Port) isFree() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil &&
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(p)}) == nil
}

func (p Port) accepts() error {
	conn, err := net.DialTimeout("tcp", p.Addr(), Patience)
	if err != nil {
		return err
	}
	return conn.Close()
}
