// Package proxy is `walproxy run`: it follows one upstream into the log,
// acknowledges what is safe, and serves the log to any number of clients.
//
// # Parts
//
// The work is done by the packages under internal/. Each may use those below
// it, and none knows Server:
//
//	console, session  answer admins, and clients that take the proxy for PostgreSQL
//	views             adds the proxy's slots and clients to a pass-through session's queries
//	member            is a member of Patroni's cluster, for others to follow
//	follow            chooses the upstream, streams from it and its tap, and learns
//	ack               acknowledges, and sends feedback
//	fanout            sends WAL to clients, and takes their reports
//	roster            keeps the hosts in step with Patroni's member list
//	slots, archiving  keep WAL for absent clients, and for the archive
//	store             the data directory, and its log once there is one
//	settings, event   the configuration in force; listeners and wake-ups
//
// News goes the other way by events. A part fires its own, and a part above
// subscribes in its constructor, so no caller has to wake anyone:
//
//	store     progress, standing   ack acknowledges
//	store     confirmed, tail      fanout sends
//	store     delay                fanout counts it towards clients.batch_delay
//	store     fork                 ack and slots cut their positions back
//	store     fence, unfence       follow forgets a halt; fanout revokes the grant
//	store     flush, confirmation  follow measures what the tap saves; retention looks at each new segment
//	store     a segment to come    retention has a writer that outran it make room first
//	fanout    quorum               ack acknowledges
//	fanout    xmins                ack sends feedback
//	slots     xmins                ack sends feedback
//	ack       a new connection     ack sends feedback
//	settings  change               fanout regroups, archiving restarts, logins and sessions follow
//
// # Goroutines
//
// Server.Run starts these, and ends them together. All but the first three belong
// to a life, which `walproxy join --force` ends and replaces along with the log:
//
//	2  accept on the port, and on the console's socket
//	1  serves HTTP
//	1  follow.Follower.Run, which makes one attempt after another
//	2  fanout.Clients.Run: rounds for asynchronous clients, and clients.timeout
//	1  ack.Feedback.Run
//	1  roster.Watcher.Run, and one for each request to Patroni
//	1  applies upstream.max_outage
//	1  the lookout, which surveys the group; and one for each host that it asks
//
// and these once there is a log:
//
//	3  buffer.Log.Run: the mark, the segment files, and warming the ring
//	1  retention
//	1  archiving.Archive.Run, with the archiver's own uploads
//	1  slots.Table.Share, and one for each proxy of the group
//	2  with patroni.etcd3: member.Member.Run, and ServeAPI, which does not wait for a log
//
// An attempt adds one that watches the other hosts, one for each probe, and one
// that connects to the tap. The upstream connection and the tap's each have four
// that read and flush, and two that watch for silence. A client has one, and a
// second while it streams or is passed through.
//
// One more asks whom the upstream's commits wait for. While none waits for this
// proxy, one reading goroutine takes a busy stream in batches, and starts another for each flush.
//
// While the last record is a shutdown checkpoint, one waits for the clients to have it.
//
// While the log is learning, the upstream connection has one more: the learner.
// Each round of its questions adds one for each other host and each proxy of the
// group. The console's KNOCK has one for each host.
//
// A commit passes through no queue. One reading goroutine stores its WAL,
// acknowledges it if it is durable already, writes it to the synchronous clients,
// flushes, and acknowledges that. A client's own goroutine takes over under TLS
// or compression, for more than 32 kB, and when its socket is full.
//
// # Locks
//
// A goroutine takes locks only in this order. Those on one line are never held together.
//
//	life.inUse                shared by each client, for as long as it is served
//	Server.wiring             held across a reload
//	session's showTurn        held while SHOW asks the upstream
//	daemon's reload lock; follow's turn
//	socket.Conn.turn          held while a message is applied
//	retention.stepMu          held across a save of the slots; a writer takes it only to make room
//	fanout's sender.mu        held across a write to its client; others only try it
//	fanout's compressionTurns held to compress, and never across I/O
//	ack.Acker.mu              held across a write to the upstream
//	fanout.Clients.mu         held while a client comes or goes
//	fanout's tally.mu
//	slots.Table.saveMu        held across a write to the disk, which all who wait share
//	slots.Table.mu; fanout's grant.mu
//	buffer.Log's, in the order that it states
//
// Every other lock, such as follow's learner.mu and prober.mu, guards a few
// fields, and nothing is taken under it. Events are fired with none of the firing
// part's locks held, with two exceptions: sender.mu when a client first catches
// up or is first sent WAL, and the log's own for a flush's time.
package proxy
