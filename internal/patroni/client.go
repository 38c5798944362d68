// Package patroni speaks to Patroni's REST API, and knows the recipe: what
// Patroni's dynamic configuration must hold for commits to wait for the proxies.
package patroni

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/config"
)

const (
	// requestTimeout bounds one request, with its body.
	requestTimeout = 5 * time.Second
	// headStart is how long one URL may be silent before the next is asked as well.
	headStart = 250 * time.Millisecond
	// maxBody is room for thousands of members, and etcd stores little more in one key.
	maxBody   = 2 << 20
	maxHeader = 64 << 10
)

// Client asks the members that patroni.urls names. Any goroutine may use it.
type Client struct {
	settings config.Patroni
	http     *http.Client
}

// NewClient reads the certificates, and contacts nobody.
func NewClient(settings config.Patroni) (*Client, error) {
	tlsConfig, err := loadTLS(settings)
	if err != nil {
		return nil, err
	}
	return &Client{settings: settings, http: &http.Client{
		// Patroni closes each connection after one answer anyway.
		Transport: &http.Transport{
			TLSClientConfig:        tlsConfig,
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: maxHeader,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       requestTimeout,
	}}, nil
}

func loadTLS(settings config.Patroni) (*tls.Config, error) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if settings.CAFile != "" {
		pem, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("patroni.ca_file: %w", err)
		}
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("patroni.ca_file: %s holds no PEM certificate", settings.CAFile)
		}
	}
	if settings.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(settings.CertFile, settings.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("patroni.cert_file and key_file: %w", err)
		}
		tlsConfig.Certificates = []tls.Certificate{certificate}
	}
	return tlsConfig, nil
}

// askAny returns the first good answer of any of the URLs. A dead or slow one delays the next by headStart at most.
// The slower requests run on, since Patroni logs a traceback for a client that hangs up.
func askAny[Answer any](
	ctx context.Context, urls []string, ask func(ctx context.Context, url string) (Answer, error),
) (Answer, error) {
	type outcome struct {
		answer Answer
		err    error
	}
	waiting := urls
	outcomes := make(chan outcome, len(urls))
	var reasons []string
	for len(reasons) < len(urls) {
		var impatience <-chan time.Time
		if len(waiting) > 0 {
			go func(url string) {
				answer, err := ask(ctx, url)
				outcomes <- outcome{answer, err}
			}(waiting[0])
			waiting = waiting[1:]
			impatience = time.After(headStart)
		}
		select {
		case <-impatience:
		case got := <-outcomes:
			if got.err == nil {
				return got.answer, nil
			}
			reasons = append(reasons, got.err.Error())
		}
	}
	slices.Sort(reasons) // so that the same trouble reads the same
	var none Answer
	return none, errors.New("no answer from Patroni: " + strings.Join(reasons, "; "))
}

// refusal is an answer other than 200.
type refusal int

func (r refusal) Error() string {
	text := fmt.Sprintf("answers %d %s", int(r), http.StatusText(int(r)))
	switch r {
	case http.StatusUnauthorized:
		return text + ": patroni.user and patroni.password must match its restapi.authentication"
	case http.StatusForbidden:
		return text + ": its restapi.allowlist lacks this host, or it wants patroni.cert_file"
	}
	return text
}

// call sends body as JSON unless it is nil, and decodes the answer.
func (c *Client) call(ctx context.Context, method, base, path string, body, answer any) error {
	request, err := c.newRequest(ctx, method, base, path, body)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("%s%s: %w", base, path, withoutURL(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s%s %w", base, path, refusal(response.StatusCode))
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxBody))
	decoder.UseNumber() // what attach saves must come back digit for digit
	if err := decoder.Decode(answer); err != nil {
		return fmt.Errorf("%s%s does not answer as Patroni does: %w", base, path, err)
	}
	return nil
}

func (c *Client) newRequest(ctx context.Context, method, base, path string, body any) (*http.Request, error) {
	var content io.Reader
	if body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(text)
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, content)
	if err != nil {
		return nil, err
	}
	// An address that only the member list gave is never told the password.
	if c.settings.User != "" && slices.Contains(c.settings.URLs, base) {
		request.SetBasicAuth(c.settings.User, string(c.settings.Password))
	}
	return request, nil
}

func withoutURL(err error) error {
	var failed *url.Error
	if errors.As(err, &failed) {
		return failed.Err
	}
	return err
}
