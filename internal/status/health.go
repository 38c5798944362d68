package status

import "time"

// The levels of a Problem.
const (
	// Error stops a proxy or one of its clients from streaming, or commits from returning or being safe.
	Error = "error"
	// Warning stops nothing yet.
	Warning = "warning"
)

// Problem is something wrong, and the step that mends it.
type Problem struct {
	Level string `json:"level"`
	Topic string `json:"topic"`
	Text  string `json:"text"`
	Fix   string `json:"fix"`
}

// Refusal is a client whose requests to stream have failed, time after time.
type Refusal struct {
	ApplicationName string    `json:"application_name"`
	Host            string    `json:"host"`
	Error           string    `json:"error"`
	Count           int       `json:"count"`
	Since           time.Time `json:"since"`
}

// The verdicts on a group.
const (
	Sound       = "sound"
	Degraded    = "degraded"
	Unprotected = "unprotected"
	Hanging     = "hanging"
	Unknown     = "unknown"
)

// The roles of a server. One that does not answer has the role Unknown.
const (
	RolePrimary = "primary"
	RoleStandby = "standby"
	RoleProxy   = "proxy"
)

// Health says whether a group keeps commits safe. A lone proxy is a group of one.
type Health struct {
	Verdict string    `json:"verdict"`
	Summary string    `json:"summary"`
	At      time.Time `json:"at,omitzero"`
	// CommitsWait is whether every commit needs a proxy of the group. It is nil if that is not known.
	CommitsWait *bool `json:"commits_wait"`
	// Spare is how many more proxies are known to be free to fail, with commits still returning.
	Spare int `json:"spare"`
	// Heirs are the servers that could take a handover now.
	Heirs []string `json:"heirs"`
	// Problems leaves out those that one proxy has of its own.
	Problems []Problem `json:"problems"`
	Servers  []Server  `json:"servers"`
	Proxies  []Member  `json:"proxies"`
}

// Server is a host that the proxies may follow.
type Server struct {
	Address string `json:"address"`
	Role    string `json:"role"`
	// Error is why it has not answered.
	Error             string `json:"error"`
	Timeline          uint32 `json:"timeline"`
	Flushed           LSN    `json:"flush_lsn"`
	Rule              string `json:"rule"`
	SynchronousCommit string `json:"synchronous_commit"`
	// Obstacle is why a standby could not take a handover.
	Obstacle string `json:"obstacle"`
}

// The states of a Member, besides Unknown and those of its upstream.
const (
	Down    = "down"
	Learner = "learner"
	Stalled = "stalled"
)

// Member is a proxy of the group.
type Member struct {
	Address string `json:"address"`
	// Name is its application_name upstream, or empty if that is not known.
	Name  string `json:"name"`
	Self  bool   `json:"self"`
	State string `json:"state"`
	// Counts is set while the primary's commits can return through it.
	Counts       bool      `json:"counts"`
	Upstream     string    `json:"upstream"`
	Timeline     uint32    `json:"timeline"`
	Acknowledged LSN       `json:"acknowledged_lsn"`
	Clients      int       `json:"clients"`
	Problems     []Problem `json:"problems"`
}

// Standby is a client of one of the group's proxies.
type Standby struct {
	Proxy string `json:"proxy"`
	Client
}
