package health

import "strings"

// remedy is the step for an error that has one of some symptoms. Errors go by their
// text, which is all that a status document has of them. One with no symptoms takes any.
type remedy struct {
	symptoms []string
	step     string
}

const (
	freeSpace  = "free some space, drop an idle slot, or lower buffer.max_size and reload"
	startAgain = "run `walproxy join --force`, which sets the log aside and starts again"
)

// upstreamRemedies are in order of precedence, since one error may give the reasons of several hosts.
var upstreamRemedies = []remedy{
	{[]string{"fenced by a handover"},
		"promote the standby of the last handover that succeeded, run the handover again, " +
			"or abandon it with `walproxy resume` on every proxy"},
	{[]string{"commits held here"},
		"fail over to a standby that has not followed that server, or accept the loss with `walproxy resume --force`"},
	{[]string{"filling a gap", "filled part of a gap"}, "wait until it has caught up"},
	{[]string{"the disk is full", "no space left", "quota exceeded"}, freeSpace},
	{[]string{"is gone from the upstream", "can no longer", "has been invalidated"},
		"if no other proxy and no archive has that WAL, " + startAgain},
	{[]string{"no longer has the WAL before"}, "if that host is the true primary, run `walproxy join`"},
	{[]string{"is another cluster"}, "correct upstream.conninfo or, as after pg_upgrade, " + startAgain},
	{[]string{"history lacks", "another history", "is behind this proxy", "cannot be shown to continue"},
		"list the true primary in upstream.conninfo, and reload; if it is listed, " + startAgain},
	{[]string{"deposed"}, "list the true primary in upstream.conninfo, and reload"},
	{[]string{"is active for PID"},
		"give each proxy an upstream.slot of its own; a dead connection lets go within wal_sender_timeout"},
	{[]string{"replication slots are in use", "max_replication_slots"},
		"drop an unused slot on the primary, or raise its max_replication_slots"},
	{[]string{"max_wal_senders"}, "raise the server's max_wal_senders"},
	{[]string{"password authentication", "pg_hba.conf", "permission denied to start", "replication role"},
		"correct the login in upstream.conninfo, or admit it on the server; `walproxy check` says how"},
	{[]string{"no host is known"}, "make sure that one of patroni.urls answers"},
	{[]string{"target_session_attrs is"},
		"point upstream.conninfo at a host of that kind, or change its target_session_attrs and reload"},
	{[]string{"no such database"}, "give the pooler an entry for the dbname of upstream.conninfo, or for replication"},
	{[]string{"tls: ", "x509: "}, "make the TLS keywords of upstream.conninfo agree with the server's certificate"},
	{[]string{"is in recovery"}, "start the primary, promote a standby after a handover, " +
		"or add the new primary to upstream.conninfo and reload"},
	{nil, "make sure that the upstream is running, and that this host can reach it"},
}

var clientRemedies = []remedy{
	{[]string{"has already been removed"},
		"point it at a proxy that keeps that WAL, or give it an archive or a new base backup"},
	{[]string{"does not exist"}, "make the slot with `walproxy slot create`, or set slots.auto_create"},
	{[]string{"is active for"}, "give each client a slot of its own"},
	{[]string{"invalidated"}, "drop the slot, and give the client an archive or a new base backup"},
	{[]string{"not in this server's history", "is ahead of"},
		"let this proxy follow the true primary; if it does, run pg_rewind on that client"},
	{nil, "read that client's log, and this proxy's"},
}

func remedyFor(text string, remedies []remedy) string {
	for _, r := range remedies {
		for _, symptom := range r.symptoms {
			if strings.Contains(text, symptom) {
				return r.step
			}
		}
	}
	return remedies[len(remedies)-1].step
}
