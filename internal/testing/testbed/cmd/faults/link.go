package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/testing/testbed/knobs"
)

// A connection is its two lanes: to the target, and back.
type connection [2]lane

type relay struct {
	knobs       *knobs.Link
	listener    int
	target      unix.Sockaddr
	connections []*connection
	fds         []unix.PollFd // the listener, then each lane's two ends
}

func serveLink(knobsPath, port, targetPort string) error {
	link, mapErr := knobs.Map[knobs.Link](knobsPath)
	address, portErr := loopback(port)
	target, targetErr := loopback(targetPort)
	listener, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err := errors.Join(mapErr, portErr, targetErr, socketErr); err != nil {
		return err
	}
	if err := errors.Join(
		unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(listener, address),
		unix.Listen(listener, unix.SOMAXCONN),
	); err != nil {
		return fmt.Errorf("listen on port %s: %w", port, err)
	}
	link.Listening.Store(true)
	r := relay{knobs: link, listener: listener, target: target}
	for {
		r.turn()
	}
}

func loopback(port string) (unix.Sockaddr, error) {
	number, err := strconv.Atoi(port)
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: number}, err
}

// turn delivers what is due, waits, and takes in what has arrived.
func (r *relay) turn() {
	timeout := knobInterval
	stalled := r.knobs.Stall.Load()
	moving := [2]bool{!stalled, !stalled && !r.knobs.StallBack.Load()} // for each lane
	for _, c := range r.connections {
		for i := range c {
			if moving[i] {
				timeout = min(timeout, c[i].deliver())
			}
		}
	}
	r.connections = slices.DeleteFunc(r.connections, r.closeIfOver)
	r.knobs.Open.Store(int64(len(r.connections)))

	r.fds = append(r.fds[:0], watch(r.listener, unix.POLLIN, true))
	for _, c := range r.connections {
		for i := range c {
			r.fds = append(r.fds,
				watch(c[i].from, unix.POLLIN, moving[i] && c[i].wantsInput()),
				watch(c[i].to, unix.POLLOUT, moving[i] && c[i].blocked))
		}
	}
	poll(r.fds, timeout)

	delay := time.Duration(r.knobs.OneWayDelay.Load())
	for n, c := range r.connections {
		for i := range c {
			if r.fds[1+4*n+2*i].Revents != 0 {
				c[i].read(delay)
			}
		}
	}
	if r.fds[0].Revents != 0 {
		r.accept()
	}
}

func watch(fd int, events int16, wanted bool) unix.PollFd {
	if !wanted {
		fd = -1
	}
	return unix.PollFd{Fd: int32(fd), Events: events}
}

func (r *relay) closeIfOver(c *connection) bool {
	if !c[0].finished && !c[1].finished && !r.knobs.Cut.Load() {
		return false
	}
	unix.Close(c[0].from)
	unix.Close(c[0].to)
	return true
}

// accept hangs up on the client if the link is cut or the target is down.
func (r *relay) accept() {
	client, _, err := unix.Accept(r.listener)
	if err != nil {
		return
	}
	server, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil || r.knobs.Cut.Load() || errors.Join(r.connect(server), tune(client), tune(server)) != nil {
		unix.Close(client)
		unix.Close(server)
		return
	}
	r.knobs.Accepted.Add(1)
	r.connections = append(r.connections, &connection{
		{from: client, to: server, counter: &r.knobs.ToTarget},
		{from: server, to: client, counter: &r.knobs.FromTarget},
	})
}

func (r *relay) connect(fd int) error {
	for {
		if err := unix.Connect(fd, r.target); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func tune(fd int) error {
	return errors.Join(unix.SetNonblock(fd, true), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
}
