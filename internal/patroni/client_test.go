package patroni

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/fakepatroni"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func member(name, role string) fakepatroni.Member {
	return fakepatroni.Member{Name: name, Role: role, State: "running", Host: name}
}

func newAPI(members ...fakepatroni.Member) *fakepatroni.API {
	api := new(fakepatroni.API)
	api.With(func(s *fakepatroni.State) { *s = fakepatroni.State{Members: members, SystemID: "7", Scope: "main"} })
	return api
}

func serve(t *testing.T, handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func clientOf(t *testing.T, settings config.Patroni) *Client {
	t.Helper()
	client, err := NewClient(settings)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func refresh(t *testing.T, known Roster, urls ...string) (Roster, error) {
	return clientOf(t, config.Patroni{URLs: urls}).Refresh(t.Context(), known, 0)
}

func TestTheRosterFollowsTheList(t *testing.T) {
	proxy := member("p1", "replica")
	proxy.Tags = map[string]any{ProxyTag: true}
	api := newAPI()
	url := serve(t, api)
	var roster Roster
	for _, step := range []struct {
		what    string
		members []fakepatroni.Member
		want    string
	}{
		{"no proxy, socket or list is a host",
			[]fakepatroni.Member{member("a", "leader"), member("b", ""), proxy, member("/tmp", ""), member("x,y", "")},
			"[a:5432 b:5432]"},
		{"a member that has left may be promoted for a test",
			[]fakepatroni.Member{member("a", "leader"), member("c", "")}, "[a:5432 c:5432]"},
		{"the leader may outlive its Patroni", []fakepatroni.Member{member("c", "")}, "[c:5432 a:5432]"},
		{"until there is another", []fakepatroni.Member{member("c", "leader")}, "[c:5432]"},
	} {
		api.With(func(s *fakepatroni.State) { s.Members = step.members })
		var err error
		roster, err = refresh(t, roster, url)
		if got := fmt.Sprint(roster.Hosts(nil)); err != nil || got != step.want {
			t.Errorf("%s: got %s, %v", step.what, got, err)
		}
	}
}

func TestAnotherClustersListIsRefused(t *testing.T) {
	ours := serve(t, newAPI(member("a", "leader"), member("b", "")))
	known := Roster{SystemID: 7, Scope: "main", Servers: []Server{{Host: "a", Port: 5432}}}
	for reason, change := range map[string]func(*fakepatroni.State){
		"its system identifier is 8": func(s *fakepatroni.State) { s.SystemID = "8" },
		`its scope is "staging"`:     func(s *fakepatroni.State) { s.Scope = "staging" },
		"has no database yet":        func(s *fakepatroni.State) { s.SystemID = "" },
		"lists no server":            func(s *fakepatroni.State) { s.Members = nil },
	} {
		api := newAPI(member("z", "leader"))
		api.With(change)
		theirs := serve(t, api)
		if _, err := refresh(t, known, theirs); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %s", err, reason)
		}
		if got, err := refresh(t, known, theirs, ours); err != nil || len(got.Servers) != 2 {
			t.Errorf("%s, and then ours: got %+v, %v", reason, got, err)
		}
	}
}

func TestAMemberOfTheListStandsInForAStalledURL(t *testing.T) {
	stalled := newAPI()
	stalled.With(func(s *fakepatroni.State) { s.Stalled = true })
	api := newAPI(member("b", "leader"))
	other := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the password went to an address that is not in patroni.urls")
		}
		api.ServeHTTP(w, r)
	}))
	client := clientOf(t, config.Patroni{URLs: []string{serve(t, stalled)}, User: "u", Password: "hunter2"})
	got, err := client.Refresh(t.Context(), Roster{Servers: []Server{{Host: "a", API: other}}}, 0)
	if err != nil || got.Servers[0].Host != "b" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnswersThatAreNotPatronis(t *testing.T) {
	elsewhere := serve(t, newAPI(member("a", "leader")))
	for reason, answer := range map[string]http.HandlerFunc{
		"patroni.password": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"does not answer as Patroni does": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<html>")
		},
		"too large": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(" ", 2*maxBody)) },
		"302": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere+r.URL.Path, http.StatusFound)
		},
	} {
		if _, err := refresh(t, Roster{}, serve(t, answer)); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %s", err, reason)
		}
	}
}

func TestTLSIsVerifiedBothWays(t *testing.T) {
	bed := testbed.New(t)
	authority := bed.Authority("authority")
	ours, theirs := authority.Issue("proxy"), authority.Issue("patroni")
	certificate, err := tls.LoadX509KeyPair(theirs.CertFile, theirs.KeyFile)
	bed.Must(err)
	pem, err := os.ReadFile(authority.CertFile)
	bed.Must(err)
	server := httptest.NewUnstartedServer(newAPI(member("a", "leader")))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    x509.NewCertPool(),
	}
	server.TLS.ClientCAs.AppendCertsFromPEM(pem)
	server.StartTLS()
	defer server.Close()
	for name, settings := range map[string]config.Patroni{
		"both":           {CAFile: authority.CertFile, CertFile: ours.CertFile, KeyFile: ours.KeyFile},
		"no authority":   {CertFile: ours.CertFile, KeyFile: ours.KeyFile},
		"no certificate": {CAFile: authority.CertFile},
	} {
		settings.URLs = []string{server.URL}
		if _, err := clientOf(t, settings).Cluster(t.Context()); (err == nil) != (name == "both") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
