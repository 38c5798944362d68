package connstring

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// This file reads and edits what a conninfo itself says, without the defaults and files that parsing adds.

// uriHost matches a host and its port. Brackets may hold anything.
const uriHost = `(?:\[[^\]]*\])?[^/?,]*`

var (
	// uri matches the scheme, the user, the password, the hosts, the database and the query.
	uri = regexp.MustCompile(`(?s)^(postgres(?:ql)?://)(?:([^:@/]*)(?::([^@/]*))?@)?` +
		`(` + uriHost + `(?:,` + uriHost + `)*)([^?]*)\??(.*)$`)
	backslashed = regexp.MustCompile(`(?s)\\(.?)`)
)

// spaces are those that part the settings.
const spaces = " \t\n\v\f\r"

// setting matches one keyword and its value, as libpq reads them. A value may be
// missing only at the end, and a backslash there escapes nothing.
var setting = regexp.MustCompile(`(?s)[^=]*=[\s\v]*(?:'(?:[^'\\]|\\.)*'|((?:[^\s\v\\]|\\.)*)(\\?))`)

// Value returns what the conninfo gives for a keyword, or "". In a URI, "host" may come with ports.
func (c Conninfo) Value(key string) string { return c.pairs()[key] }

// pairs returns the last value of each keyword. One with a second spelling is under libpq's usual one.
func (c Conninfo) pairs() map[string]string {
	pairs := map[string]string{}
	set := func(key, value string) {
		switch {
		case key == "database":
			key = "dbname"
		case key == "requiressl" && value == "1":
			key, value = "sslmode", "require"
		}
		pairs[key] = value
	}
	parts := uri.FindStringSubmatch(string(c))
	if parts == nil {
		for _, pair := range setting.FindAllString(string(c), -1) {
			name, text, _ := strings.Cut(pair, "=")
			set(strings.Trim(name, spaces), unquote(text))
		}
		return pairs
	}
	for key, text := range map[string]string{"user": parts[2], "password": parts[3], "host": parts[4]} {
		if text != "" {
			set(key, unescape(text))
		}
	}
	for pair := range strings.SplitSeq(parts[6], "&") {
		name, text, found := strings.Cut(pair, "=")
		key, value := unescape(name), unescape(text)
		if key == "ssl" && value == "true" { // JDBC's spelling
			key, value = "sslmode", "require"
		}
		if found {
			set(key, value)
		}
	}
	return pairs
}

func unquote(text string) string {
	text = strings.TrimLeft(text, spaces)
	if strings.HasPrefix(text, "'") {
		text = strings.TrimSuffix(text[1:], "'")
	}
	return backslashed.ReplaceAllString(text, "$1")
}

func unescape(text string) string {
	plain, err := url.PathUnescape(strings.Trim(text, " "))
	if err != nil { // parsing will refuse it
		return text
	}
	return plain
}

// With overrides one keyword.
func (c Conninfo) With(key, value string) Conninfo {
	text := string(c)
	switch parts := uri.FindStringSubmatch(text); {
	case parts == nil:
		escaped := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value)
		return Conninfo(closeLastValue(text) + " " + key + "='" + escaped + "'")
	case parts[6] == "":
		text = strings.TrimSuffix(text, "?") + "?"
	case !strings.HasSuffix(text, "&"):
		text += "&"
	}
	return Conninfo(text + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20"))
}

// closeLastValue keeps a value that is empty, or ends in a backslash, from swallowing what is added after it.
func closeLastValue(text string) string {
	settings := setting.FindAllStringSubmatchIndex(text, -1)
	if len(settings) == 0 {
		return text
	}
	last := settings[len(settings)-1]
	bareStart, bareEnd := last[2], last[3] // of a value without quotes; negative for a quoted one
	end := last[1]
	switch {
	case bareStart < 0 || end < len(text):
		return text
	case bareStart == bareEnd:
		return text[:bareEnd] + "''"
	}
	return text[:bareEnd]
}

// Without removes a keyword, which With only overrides. A URI keeps its user, its hosts and its database.
func (c Conninfo) Without(key string) Conninfo {
	var kept []string
	parts := uri.FindStringSubmatch(string(c))
	if parts == nil {
		for _, pair := range setting.FindAllString(string(c), -1) {
			name, _, _ := strings.Cut(pair, "=")
			if strings.TrimSpace(name) != key {
				kept = append(kept, strings.TrimLeft(pair, spaces))
			}
		}
		return Conninfo(strings.Join(kept, " "))
	}
	login := parts[2]
	if parts[3] != "" && key != "password" {
		login += ":" + parts[3]
	}
	if login != "" {
		login += "@"
	}
	for pair := range strings.SplitSeq(parts[6], "&") {
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && unescape(name) != key {
			kept = append(kept, pair)
		}
	}
	text := parts[1] + login + parts[4] + parts[5]
	if len(kept) > 0 {
		text += "?" + strings.Join(kept, "&")
	}
	return Conninfo(text)
}

// NamesHosts is false for a conninfo whose only host is libpq's default.
func (c Conninfo) NamesHosts() bool {
	return c.Value("host") != "" || c.Value("hostaddr") != "" || c.Value("service") != ""
}

// ForAll is For with several hosts.
func (c Conninfo) ForAll(hosts []Host) Conninfo {
	var names, ports, addresses []string
	for _, host := range hosts {
		names = append(names, host.Name)
		ports = append(ports, strconv.Itoa(int(host.Port)))
		addresses = append(addresses, host.Addr)
	}
	all := c.Without("host").Without("port").Without("hostaddr")
	all = all.With("host", strings.Join(names, ",")).With("port", strings.Join(ports, ","))
	if strings.Join(addresses, "") != "" {
		return all.With("hostaddr", strings.Join(addresses, ","))
	}
	return all
}
