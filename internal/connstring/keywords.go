package connstring

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// This file reads and edits what a conninfo itself says, without the defaults and files that parsing adds.

var (
	// uri matches the scheme, the user, the password, the hosts, the database and the query.
	uri         = regexp.MustCompile(`(?s)^(postgres(?:ql)?://)(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)([^?]*)\??(.*)$`)
	backslashed = regexp.MustCompile(`(?s)\\(.)`)
)

// Value returns what the conninfo gives for a keyword, or "". In a URI, "host" may come with ports.
func (c Conninfo) Value(key string) (value string) {
	parts := uri.FindStringSubmatch(string(c))
	if parts == nil {
		for _, pair := range setting.FindAllString(string(c), -1) {
			name, text, _ := strings.Cut(pair, "=")
			if strings.TrimSpace(name) == key {
				value = unquote(text)
			}
		}
		return value
	}
	value = map[string]string{"user": parts[2], "password": parts[3], "host": parts[4]}[key]
	for pair := range strings.SplitSeq(parts[6], "&") {
		name, text, _ := strings.Cut(pair, "=")
		if unescape(name) == key {
			value = text
		}
	}
	return unescape(value)
}

func unquote(text string) string {
	text = strings.TrimLeft(text, " \t\n\v\f\r")
	if strings.HasPrefix(text, "'") {
		text = strings.TrimSuffix(text[1:], "'")
	}
	return backslashed.ReplaceAllString(text, "$1")
}

func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil { // parsing will refuse it
		return text
	}
	return plain
}

// Without removes a keyword, which With only overrides. A URI keeps its user, its hosts and its database.
func (c Conninfo) Without(key string) Conninfo {
	var kept []string
	parts := uri.FindStringSubmatch(string(c))
	if parts == nil {
		for _, pair := range setting.FindAllString(string(c), -1) {
			name, _, _ := strings.Cut(pair, "=")
			if strings.TrimSpace(name) != key {
				kept = append(kept, strings.TrimLeft(pair, " \t\n\v\f\r"))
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
