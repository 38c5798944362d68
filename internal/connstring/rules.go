package connstring

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// keyword is what walproxy makes of one of libpq's keywords.
type keyword struct {
	// variable is where the environment gives its default.
	variable string
	// judge returns nil for a value that is honoured, or that changes nothing. It never sees an empty one.
	judge func(value string) *objection
}

// objection completes a sentence that begins with the keyword. It never quotes
// the value, which in a malformed conninfo can be a piece of the password.
type objection struct {
	text string
	// refuses is unset wherever an earlier release started with the value: it is then only a warning.
	refuses bool
}

// keywords has every keyword of libpq 14 to 18. For those that pgconn applies, it also refuses bad values.
var keywords = map[string]keyword{
	"host":            {"PGHOST", judgeHost},
	"hostaddr":        {"PGHOSTADDR", honoured},
	"port":            {"PGPORT", honoured},
	"dbname":          {"PGDATABASE", honoured},
	"service":         {"PGSERVICE", honoured},
	"options":         {"PGOPTIONS", honoured},
	"client_encoding": {"", honoured},
	"replication":     {"", warnUnless("has no effect: walproxy sets it", "true", "on", "yes", "1")},

	"application_name":          {"PGAPPNAME", honoured},
	"fallback_application_name": {"", honoured},

	"target_session_attrs": {"PGTARGETSESSIONATTRS", refuseUnless(targets...)},
	"load_balance_hosts":   {"PGLOADBALANCEHOSTS", warnUnless("has no effect: WAL decides the host", "disable")},
	"min_protocol_version": {"PGMINPROTOCOLVERSION", honoured},
	"max_protocol_version": {"PGMAXPROTOCOLVERSION", honoured},

	"connect_timeout":     {"PGCONNECT_TIMEOUT", judgeConnectTimeout},
	"keepalives":          {"", warnUnlessUpTo(math.MaxInt32)},
	"keepalives_idle":     {"", warnUnlessUpTo(mostKeepaliveSeconds)},
	"keepalives_interval": {"", warnUnlessUpTo(mostKeepaliveSeconds)},
	"keepalives_count":    {"", warnUnlessUpTo(mostKeepaliveProbes)},
	"tcp_user_timeout":    {"", warnUnlessUpTo(math.MaxInt32)},

	"user":             {"PGUSER", honoured},
	"password":         {"PGPASSWORD", honoured},
	"passfile":         {"PGPASSFILE", judgeSecretFile},
	"require_auth":     {"PGREQUIREAUTH", honoured},
	"channel_binding":  {"PGCHANNELBINDING", honoured},
	"requirepeer":      {"PGREQUIREPEER", refused("is a demand that walproxy cannot enforce")},
	"scram_client_key": {"", warnUnless(needsPassword)},
	"scram_server_key": {"", warnUnless(needsPassword)},

	"sslmode":                  {"PGSSLMODE", warnUnless("is invalid", sslModes...)}, // refused for a TCP host
	"requiressl":               {"PGREQUIRESSL", warnUnless("is neither 0 nor 1, and is ignored", "0", "1")},
	"sslnegotiation":           {"PGSSLNEGOTIATION", warnUnless("is invalid, and is ignored", "postgres", "direct")},
	"sslsni":                   {"PGSSLSNI", warnUnless("is neither 0 nor 1, and is taken for 0", "0", "1")},
	"sslrootcert":              {"PGSSLROOTCERT", honoured},
	"sslcrl":                   {"PGSSLCRL", judgeRevocationPath},
	"sslcrldir":                {"PGSSLCRLDIR", judgeRevocationPath},
	"sslcert":                  {"PGSSLCERT", honoured},
	"sslkey":                   {"PGSSLKEY", judgeSecretFile},
	"sslpassword":              {"PGSSLPASSWORD", honoured},
	"sslcertmode":              {"PGSSLCERTMODE", honoured},
	"ssl_min_protocol_version": {"PGSSLMINPROTOCOLVERSION", judgeTLSVersion},
	"ssl_max_protocol_version": {"PGSSLMAXPROTOCOLVERSION", judgeTLSVersion},
	"sslcompression":           {"PGSSLCOMPRESSION", warnUnless("has no effect: TLS is never compressed", "0")},
	"sslkeylogfile":            {"", warnUnless("has no effect: walproxy logs no keys")},

	"gssencmode":    {"PGGSSENCMODE", judgeGSSEncryption},
	"krbsrvname":    {"PGKRBSRVNAME", warnUnless(noGSSAPI, "postgres")},
	"gssdelegation": {"PGGSSDELEGATION", warnUnless(noGSSAPI, "0")},
	"gsslib":        {"PGGSSLIB", warnUnless(noGSSAPI, "gssapi")},

	"oauth_issuer":        {"", warnUnless(noOAuth)},
	"oauth_client_id":     {"", warnUnless(noOAuth)},
	"oauth_client_secret": {"", warnUnless(noOAuth)},
	"oauth_scope":         {"", warnUnless(noOAuth)},

	// These are pgconn's own, like "database" for dbname.
	"servicefile": {"PGSERVICEFILE", honoured},
	"krbspn":      {"", warnUnless(noGSSAPI)},
}

const (
	noGSSAPI      = "has no effect: walproxy has no GSSAPI"
	noOAuth       = "has no effect: walproxy has no OAuth"
	needsPassword = "has no effect: walproxy needs the password itself"
)

func honoured(string) *objection { return nil }

func refused(text string) func(string) *objection {
	return func(string) *objection { return &objection{text: text, refuses: true} }
}

func refuseUnless(valid ...string) func(string) *objection {
	return func(value string) *objection {
		if slices.Contains(valid, value) {
			return nil
		}
		return &objection{text: "is invalid; expected one of " + strings.Join(valid, ", "), refuses: true}
	}
}

func warnUnless(text string, fine ...string) func(string) *objection {
	return func(value string) *objection {
		if slices.Contains(fine, value) {
			return nil
		}
		return &objection{text: text}
	}
}

func warnUnlessUpTo(most int) func(string) *objection {
	return func(value string) *objection {
		if n, valid := parseNumber(value); valid && n <= most {
			return nil
		}
		return &objection{text: fmt.Sprintf("is not a whole number up to %d, and is ignored", most)}
	}
}

// parseNumber allows spaces around it, as libpq does.
func parseNumber(value string) (n int, valid bool) {
	n, err := strconv.Atoi(strings.Trim(value, spaces))
	return n, err == nil
}

func judgeHost(list string) *objection {
	if strings.Contains(","+list, ",@") {
		return &objection{text: "names an abstract socket, which walproxy cannot reach"}
	}
	return nil
}

func judgeConnectTimeout(value string) *objection {
	switch seconds, valid := parseNumber(value); {
	case !valid:
		return &objection{text: "must be a number of seconds", refuses: true}
	case seconds <= 0:
		return &objection{text: "asks to wait for ever; walproxy keeps to its own limits"}
	}
	return nil
}

func judgeGSSEncryption(mode string) *objection {
	if mode == "require" {
		return &objection{text: "requires GSSAPI, which walproxy cannot enforce; use sslmode", refuses: true}
	}
	return warnUnless(noGSSAPI, "disable", "prefer")(mode)
}
