package testbed

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"
)

// A Fault answers a request in place of a server, to which it may pass it on.
type Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// A Gateway relays HTTP from its own Port to a target, through a Fault if one is set.
type Gateway struct {
	Port
	fault atomic.Pointer[Fault]
}

// Gateway starts a relay without a fault.
func (b *Bed) Gateway(target Endpoint) *Gateway {
	b.Helper()
	g := &Gateway{Port: b.ReservePort()}
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	relay := &httputil.ReverseProxy{
		// Host stays as it is, since S3's signature covers it.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = target.Addr()
		},
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
	}
	listener, err := net.Listen("tcp", g.Addr())
	b.Must(err)
	serve := func(w http.ResponseWriter, r *http.Request) {
		if fault := g.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, r, relay)
		} else {
			relay.ServeHTTP(w, r)
		}
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(serve)}}
	server.Start()
	b.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	return g
}

// SetFault applies to the requests that arrive from now on. Nil is no fault.
func (g *Gateway) SetFault(fault Fault) { g.fault.Store(&fault) }

// S3Error answers as S3 does when it refuses a request.
func S3Error(status int, code string) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body) // if that fails, so will the answer
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>as the test asked</Message></Error>", code)
	}
}

// Hang is a Fault that never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice a client that leaves
	<-r.Context().Done()
}
