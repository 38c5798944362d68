package connstring

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Linux takes no more than these.
const (
	mostKeepaliveSeconds = 32767
	mostKeepaliveProbes  = 127
)

// number returns a keyword's value, unless it is missing or has been warned of.
func (s *settings) number(key string) (n int, given bool) {
	n, valid := parseNumber(s.values[key])
	return n, valid && keywords[key].judge(s.values[key]) == nil
}

// connectTimeout is zero if there is none.
func (s *settings) connectTimeout() time.Duration {
	seconds, _ := parseNumber(s.values["connect_timeout"])
	return time.Duration(min(max(seconds, 0), math.MaxInt32)) * time.Second
}

func (s *settings) dialer() *net.Dialer {
	dialer := &net.Dialer{Timeout: s.connectTimeout()}
	if on, given := s.number("keepalives"); given && on == 0 {
		dialer.KeepAlive = -1
	} else {
		dialer.KeepAliveConfig = net.KeepAliveConfig{
			Enable:   true,
			Idle:     time.Duration(s.keepalive("keepalives_idle")) * time.Second,
			Interval: time.Duration(s.keepalive("keepalives_interval")) * time.Second,
			Count:    s.keepalive("keepalives_count"),
		}
	}
	if milliseconds, given := s.number("tcp_user_timeout"); given && milliseconds > 0 {
		dialer.Control = func(network, _ string, conn syscall.RawConn) error {
			if !strings.HasPrefix(network, "tcp") {
				return nil
			}
			return setUserTimeout(conn, milliseconds)
		}
	}
	return dialer
}

// keepalive translates for Go, to which zero is its own default and -1 is the system's.
func (s *settings) keepalive(key string) int {
	switch n, given := s.number(key); {
	case !given:
		return 0
	case n <= 0:
		return -1
	default:
		return n
	}
}

func setUserTimeout(conn syscall.RawConn, milliseconds int) error {
	var refusal error
	err := conn.Control(func(fd uintptr) {
		refusal = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
	})
	if err := cmp.Or(err, refusal); err != nil {
		return fmt.Errorf("tcp_user_timeout: %w", err)
	}
	return nil
}
