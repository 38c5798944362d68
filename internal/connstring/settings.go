package connstring

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgservicefile"
)

// maxFile is ample for a bundle of certificates or a list of revoked ones.
const maxFile = 32 << 20

// settings are the keywords in force: those of a conninfo, then of its service, then of the environment.
type settings struct {
	values map[string]string
	// warnings are about keywords that do not mean what they do to libpq.
	warnings []string
}

func (c Conninfo) settings() (*settings, error) {
	if err := c.checkSyntax(); err != nil {
		return nil, err
	}
	s := &settings{values: map[string]string{}}
	if err := s.fill(c.pairs(), false); err != nil {
		return nil, err
	}
	service, err := s.readService()
	if err != nil {
		return nil, err
	}
	if err := s.fill(service, false); err != nil {
		return nil, err
	}
	_, hasOwnAddresses := s.values["hostaddr"]
	err = s.fill(environment(), true)
	if !hasOwnAddresses {
		s.ignoreStrayAddresses()
	}
	return s, err
}

// ignoreStrayAddresses is for a PGHOSTADDR that does not fit the list of hosts, and so is meant for other programs.
func (s *settings) ignoreStrayAddresses() {
	hosts, addresses := s.values["host"], s.values["hostaddr"]
	if addresses != "" && strings.Contains(hosts, ",") && strings.Count(hosts, ",") != strings.Count(addresses, ",") {
		s.warn("hostaddr (from PGHOSTADDR) is ignored: it does not have one address for each host")
		s.values["hostaddr"] = ""
	}
}

// fill takes the keywords that are not set yet, and judges each. What the environment
// says is never refused, since it may be meant for other programs.
func (s *settings) fill(pairs map[string]string, isEnvironment bool) error {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if _, isSet := s.values[key]; isSet {
			continue
		}
		name := key
		if isEnvironment {
			name = fmt.Sprintf("%s (from %s)", key, keywords[key].variable)
		}
		rule, known := keywords[key]
		var found *objection
		if !known {
			name = printableKeyword(key)
			found = &objection{text: "is not a keyword of libpq's, and is sent to the server as a setting"}
		} else if pairs[key] != "" {
			found = rule.judge(pairs[key])
		}
		switch {
		case found == nil:
		case !found.refuses:
			s.warn(name + " " + found.text)
		case isEnvironment:
			s.warn(name + " is ignored: it " + found.text)
			continue
		default:
			return invalid(name + " " + found.text)
		}
		s.values[key] = pairs[key]
	}
	if s.values["requiressl"] == "1" && s.values["sslmode"] == "" {
		s.values["sslmode"] = "require"
	}
	return nil
}

func (s *settings) warn(text string) { s.warnings = append(s.warnings, text) }

var looksLikeKeyword = regexp.MustCompile(`^[A-Za-z_.-]{1,63}$`)

// printableKeyword hides what is more likely the rest of a password that lacks its quotes.
func printableKeyword(key string) string {
	if looksLikeKeyword.MatchString(key) {
		return key
	}
	return "a word before an ="
}

func environment() map[string]string {
	pairs := map[string]string{}
	for key, rule := range keywords {
		if value := os.Getenv(rule.variable); value != "" {
			pairs[key] = value
		}
	}
	return pairs
}

// readService returns the keywords of the service, if one is named. It notes which file has them.
func (s *settings) readService() (map[string]string, error) {
	given := environment()
	maps.Copy(given, s.values)
	if given["service"] == "" {
		return nil, nil
	}
	paths := []string{inHome(".pg_service.conf")}
	if given["servicefile"] != "" {
		paths[0] = given["servicefile"]
	}
	if dir := os.Getenv("PGSYSCONFDIR"); dir != "" {
		paths = append(paths, filepath.Join(dir, "pg_service.conf"))
	}
	for _, path := range paths {
		file, err := pgservicefile.ReadServicefile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, invalid("the service file cannot be read: " + withoutPath(err).Error())
		}
		if service, err := file.GetService(given["service"]); err == nil {
			s.values["servicefile"] = path
			return service.Settings, nil
		}
	}
	return nil, invalid("the service cannot be found in the service file")
}

// inHome returns "" for a process that has no home.
func inHome(path string) string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, path)
}

// file returns the path that a keyword gives, or else libpq's usual one if that exists, or else "".
func (s *settings) file(key, usual string) string {
	if path := s.values[key]; path != "" {
		return path
	}
	path := inHome(filepath.Join(".postgresql", usual))
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

// readFile reads the file of a keyword.
func readFile(key, path string) ([]byte, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, maxFile+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the %s file cannot be read: %w", key, withoutPath(err))
	case len(content) > maxFile:
		return nil, fmt.Errorf("the %s file is too large", key)
	}
	return content, nil
}

// withoutPath keeps a value out of an error: after `sslkey= password=x`, the path is the password.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

// judgeSecretFile allows the file's group, with which a proxy and a server may share it.
func judgeSecretFile(path string) *objection {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o006 != 0 {
		return &objection{text: "names a file that is open to every user, which libpq would not use; chmod it"}
	}
	return nil
}
