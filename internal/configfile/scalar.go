package configfile

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// setScalar parses text into target. Its errors complete a sentence about the
// value and never quote it, since it may be a misplaced secret.
func setScalar(target reflect.Value, tag reflect.StructTag, text string) (err error) {
	word := strings.TrimSpace(text)
	switch value := target.Addr().Interface().(type) {
	case *Secret:
		// A block scalar, or a variable filled from a file, ends in a newline.
		*value = Secret(strings.TrimRight(text, "\r\n"))
	case *string:
		*value, err = parseString(tag, word)
	case *bool:
		*value, err = parseBool(word)
	case *int:
		*value, err = parseCount(word)
	case *Size:
		*value, err = ParseSize(word)
	case *time.Duration:
		*value, err = ParseDuration(word)
	case *wal.LSN:
		*value, err = parseLSN(word)
	case *netip.Prefix:
		*value, err = parseNetwork(word)
	default:
		panic("configfile: no parser for " + target.Type().String())
	}
	if err != nil {
		return err
	}
	if least := tag.Get("min"); least != "" && target.Int() < tagValue(target.Type(), least).Int() {
		return fmt.Errorf("is too small; the least is %s", least)
	}
	return nil
}

// tagValue parses text from a field tag, where a mistake is a bug.
func tagValue(t reflect.Type, text string) reflect.Value {
	value := reflect.New(t).Elem()
	if err := setScalar(value, "", text); err != nil {
		panic(fmt.Sprintf("configfile: tag value %q %v", text, err))
	}
	return value
}

func parseString(tag reflect.StructTag, text string) (string, error) {
	switch {
	case tag.Get("enum") != "":
		return parseEnum(tag.Get("enum"), text)
	case tag.Get("format") != "address":
		return text, nil
	case tag.Get("default") == "" && (text == "" || strings.EqualFold(text, "off")):
		return "", nil
	default:
		return parseAddress(text)
	}
}

func parseEnum(choices, text string) (string, error) {
	var words []string
	for choice := range strings.SplitSeq(choices, ",") {
		word, meaning, isAlias := strings.Cut(choice, "=")
		if !isAlias {
			meaning = word
			words = append(words, word)
		}
		if strings.EqualFold(text, word) {
			return meaning, nil
		}
	}
	return "", fmt.Errorf("is not one of %s", strings.Join(words, ", "))
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "on", "yes", "t", "y", "1":
		return true, nil
	case "false", "off", "no", "f", "n", "0":
		return false, nil
	}
	return false, errors.New("is not one of true, false, on, off")
}

func parseCount(text string) (int, error) {
	n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("is not a whole number between 0 and 2147483647")
	}
	return int(n), nil
}

func parseLSN(text string) (wal.LSN, error) {
	at, err := wal.ParseLSN(text)
	if err != nil { // which quotes the text
		return 0, errors.New("is not a WAL position, such as 16/B374D848")
	}
	return at, nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network = netip.PrefixFrom(addr, addr.BitLen())
		err = nil
	}
	if err != nil {
		return netip.Prefix{}, errors.New("is not an IP address or a range, such as 10.0.0.0/8")
	}
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked(), nil
}

var hostName = regexp.MustCompile(`^[\w.:%-]*$`)

func parseAddress(text string) (string, error) {
	host, portText, err := net.SplitHostPort(text)
	if host == "*" {
		host = ""
	}
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || !hostName.MatchString(host) {
		return "", errors.New("is not host:port or :port, with a port up to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// resolvePath anchors path at the configuration file, so that every command
// given that file means the same place, wherever it is started.
func resolvePath(configFile, path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(configFile), path)
	}
	return filepath.Abs(path)
}
