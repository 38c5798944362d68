// Package fakepatroni is a REST API that says what a test tells it to, and
// manages no server. It is for what a real Patroni cannot be made to do on cue.
package fakepatroni

import (
	"encoding/json"
	"net/http"
	"sync"
)

// State is all that the API shows.
type State struct {
	Members  []Member
	SystemID string
	Scope    string
	Version  string
	// Senders are the names that stream from the leader.
	Senders []string
	Config  map[string]any
	// Stalled holds each request until its client gives up.
	Stalled bool
}

// Member is an entry of GET /cluster.
type Member struct {
	Name   string         `json:"name"`
	Role   string         `json:"role"`
	State  string         `json:"state"`
	Host   string         `json:"host"`
	Port   int            `json:"port"`
	APIURL string         `json:"api_url"`
	Tags   map[string]any `json:"tags,omitempty"`
}

// API is an http.Handler.
type API struct {
	mu    sync.Mutex
	state State
}

// With lets a test read or change the state.
func (a *API) With(use func(*State)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	use(&a.state)
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var stalled bool
	a.With(func(s *State) {
		stalled = s.Stalled
		if !stalled {
			s.answer(w, r)
		}
	})
	if stalled {
		<-r.Context().Done()
	}
}

func (s *State) answer(w http.ResponseWriter, r *http.Request) {
	var body any
	switch r.Method + " " + r.URL.Path {
	case "GET /cluster":
		body = map[string]any{"members": s.Members}
	case "GET /patroni":
		body = s.node()
	case "GET /config":
		body = s.Config
	case "PATCH /config":
		var patch map[string]any
		if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		Merge(s.Config, patch)
		body = s.Config
	default:
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(body) // the client may have left
}

func (s *State) node() map[string]any {
	var senders []map[string]string
	for _, name := range s.Senders {
		senders = append(senders, map[string]string{"application_name": name, "state": "streaming"})
	}
	return map[string]any{
		"database_system_identifier": s.SystemID,
		"patroni":                    map[string]string{"version": s.Version, "scope": s.Scope},
		"replication":                senders,
	}
}

// Merge applies a patch as Patroni does.
func Merge(config, patch map[string]any) {
	for name, value := range patch {
		old, wasSection := config[name].(map[string]any)
		section, isSection := value.(map[string]any)
		switch {
		case value == nil:
			delete(config, name)
		case wasSection && isSection:
			Merge(old, section)
		default:
			config[name] = value
		}
	}
}
