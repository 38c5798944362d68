package connstring

import (
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

func invalid(problem string) error { return errors.New("not a valid connection string: " + problem) }

// problems turn pgconn's complaints into fixed text. Its own messages quote
// the string, and cannot find the password in one that is malformed.
var problems = []struct{ symptom, problem string }{
	{"unterminated quoted", "a quoted value is not closed"},
	{"failed to parse as URL", "the URI is malformed; percent-encode special characters in the password"},
	{"failed to parse as keyword", "expected keyword=value pairs or a postgresql:// URI; " +
		"put single quotes around values with spaces"},
	{"invalid port", "a port is invalid"},
	{"could not match", "the ports do not match the hosts"},
	{"invalid sslcertmode", "sslcertmode is invalid"},
	{"unknown channel_binding", "channel_binding is invalid"},
	{"invalid require_auth", "require_auth is invalid"},
	{"invalid max_protocol_version", "max_protocol_version is invalid"},
	{"min_protocol_version", "min_protocol_version is invalid, or above max_protocol_version"},
	{"failed to read service", "the service cannot be found in the service file"},
}

// complaintOf leaves out the string, with which pgconn's error begins.
func complaintOf(err error) string {
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bare := *failure
		bare.ConnString = ""
		return bare.Error()
	}
	return ""
}

func explain(err error) error {
	for _, known := range problems {
		if strings.Contains(complaintOf(err), known.symptom) {
			return invalid(known.problem)
		}
	}
	return invalid("a value is invalid")
}

// doubledQuote is how a quoted value begins in PostgreSQL's own configuration files.
var doubledQuote = regexp.MustCompile(`=''[^\s']`)

// checkSyntax opens no file: with no keyword allowed, pgconn stops once it has split the string.
func (c Conninfo) checkSyntax() error {
	_, err := pgconn.ParseConfigWithOptions(string(c), pgconn.ParseConfigOptions{ConnStringAllowedKeys: []string{}})
	switch {
	case !strings.Contains(complaintOf(err), "failed to parse as"):
		return nil
	case doubledQuote.MatchString(string(c)):
		return invalid("its quotes are doubled, as in postgresql.auto.conf; paste the quotes around it too")
	}
	return explain(err)
}
