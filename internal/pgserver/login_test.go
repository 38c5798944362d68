package pgserver

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/config"
)

func TestLogin(t *testing.T) {
	access := aliceWithTLS(t)
	stored := must(credentialsOf(access.Users[0]))
	encode := base64.StdEncoding.EncodeToString
	verifier := fmt.Sprintf("SCRAM-SHA-256$4096:%s$%s:%s",
		encode([]byte(stored.Salt)), encode(stored.StoredKey), encode(stored.ServerKey))
	access.Users = append(access.Users,
		config.User{Name: "hashed", Password: config.Secret(verifier), Admin: true},
		config.User{Name: "prepared", Password: "a\u00a0b"},
		config.User{Name: "unprepared", Password: "key🔑"})
	f := start(t, access, describe)
	for options, want := range map[string]string{
		"": "alice admin=false *net.TCPConn",
		"sslmode=require channel_binding=require":                       "alice admin=false *tls.Conn",
		"sslmode=require channel_binding=disable":                       "alice admin=false *tls.Conn",
		"sslmode=require channel_binding=require sslnegotiation=direct": "alice admin=false *tls.Conn",
		"user=hashed":                   "hashed admin=true *net.TCPConn",
		"user=prepared password='a b'":  "prepared admin=false *net.TCPConn",
		"user=unprepared password=key🔑": "unprepared admin=false *net.TCPConn",
	} {
		client, err := f.connect(options)
		if err != nil || who(t, client) != want || client.ParameterStatus("server_version") != "18.0" {
			t.Errorf("%q: %v; want %q", options, err, want)
		}
	}
	for _, options := range []string{"password=wrong", "user=nobody", "user=hashed password=" + verifier} {
		_, err := f.connect(options)
		wantCode(t, err, "28P01", "password authentication failed for user")
	}
	if stats := f.Stats(); stats.FailedLogins != 3 || stats.Connections != 7 {
		t.Errorf("got %+v", stats)
	}
}

func TestRules(t *testing.T) {
	access := aliceWithTLS(t)
	cert, key := selfSigned(t, "certified")
	forgedCert, forgedKey := selfSigned(t, "certified")
	access.TLS.ClientCAFile = cert
	access.Users = append(access.Users,
		config.User{Name: "near", Password: password, Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}},
		config.User{Name: "far", Password: password, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}},
		config.User{Name: "encrypted", Password: password, RequireTLS: true},
		config.User{Name: "certified", Password: password, RequireCert: true},
		config.User{Name: "other", Password: password, RequireCert: true})
	f := start(t, access, describe)
	withCert := " sslmode=require sslcert=" + cert + " sslkey=" + key

	for _, options := range []string{"user=near", "user=encrypted sslmode=require", "user=certified" + withCert} {
		_, err := f.connect(options)
		check(t, err)
	}
	for options, want := range map[string]string{
		"user=far":                       "may not connect from 127.0.0.1",
		"user=encrypted":                 "must connect with TLS",
		"user=certified":                 "must connect with TLS",
		"user=certified sslmode=require": "requires a valid client certificate",
		"user=other" + withCert:          `is for "certified"`,
	} {
		_, err := f.connect(options)
		wantCode(t, err, "28000", want)
	}
	_, err := f.connect("user=certified password=wrong" + withCert)
	wantCode(t, err, "28P01", "")
	_, err = f.connect("user=certified sslmode=require sslcert=" + forgedCert + " sslkey=" + forgedKey)
	if err == nil {
		t.Error("a certificate from another authority was accepted")
	}

	access.TLS.Required = true
	f.SetPolicy(must(NewPolicy(access)))
	_, err = f.connect("")
	wantCode(t, err, "28000", "must connect with TLS")
}

func TestLoginByCertificateAlone(t *testing.T) {
	access := aliceWithTLS(t)
	cert, key := selfSigned(t, "standby")
	forgedCert, forgedKey := selfSigned(t, "standby")
	access.TLS.ClientCAFile = cert
	access.Users = append(access.Users,
		config.User{Name: "standby", RequireCert: true}, config.User{Name: "other", RequireCert: true})
	f := start(t, access, describe)
	withCert := " password='' sslmode=require sslcert=" + cert + " sslkey=" + key

	client, err := f.connect("user=standby" + withCert)
	check(t, err)
	if got := who(t, client); got != "standby admin=false *tls.Conn" {
		t.Errorf("logged in as %s", got)
	}
	for options, want := range map[string]string{
		"user=standby":                 "must connect with TLS",
		"user=standby sslmode=require": "requires a valid client certificate",
		"user=other" + withCert:        `is for "standby"`,
	} {
		_, err := f.connect(options)
		wantCode(t, err, "28000", want)
	}
	for _, user := range []string{"user=alice", "user=nobody"} {
		_, err = f.connect(user + withCert)
		wantCode(t, err, "28P01", "")
	}
	_, err = f.connect("user=standby sslmode=require sslcert=" + forgedCert + " sslkey=" + forgedKey)
	if err == nil {
		t.Error("a certificate from another authority was accepted")
	}

	access.TLS.ClientCAFile = ""
	f.SetPolicy(must(NewPolicy(access)))
	_, err = f.connect("user=standby" + withCert)
	wantCode(t, err, "28000", "requires a valid client certificate")
}

func TestTheFirstOfSeveralCommonNamesIsTheUser(t *testing.T) {
	access := aliceWithTLS(t)
	cert, key := selfSigned(t, "first", "last")
	access.TLS.ClientCAFile = cert
	access.Users = []config.User{{Name: "first", RequireCert: true}, {Name: "last", RequireCert: true}}
	f := start(t, access, describe)
	login := func(user string) error {
		_, err := f.connect("user=" + user + " sslmode=require sslcert=" + cert + " sslkey=" + key)
		return err
	}
	check(t, login("first"))
	wantCode(t, login("last"), "28000", `is for "first"`)

	t.Log("with a password too, the last one still does")
	access.Users[0].Password, access.Users[1].Password = password, password
	f.SetPolicy(must(NewPolicy(access)))
	check(t, login("first"))
	check(t, login("last"))
}

func TestBadPolicyNamesTheCause(t *testing.T) {
	files := aliceWithTLS(t).TLS
	for want, access := range map[string]config.Access{
		"no password":  {Users: []config.User{{Name: "a"}}},
		"tls.key_file": {TLS: config.TLS{CertFile: files.CertFile, KeyFile: files.CertFile}},
		"tls.client_ca_file": {
			TLS: config.TLS{CertFile: files.CertFile, KeyFile: files.KeyFile, ClientCAFile: files.KeyFile},
		},
	} {
		if _, err := NewPolicy(access); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func (f *fixture) dialTLS(protocols ...string) *tls.Conn {
	return tls.Client(f.dial(), &tls.Config{InsecureSkipVerify: true, NextProtos: protocols})
}

func (f *fixture) beginSCRAM(user, mechanism, first string) *pgproto3.Frontend {
	socket := f.dialTLS(alpnProtocol)
	frontend := pgproto3.NewFrontend(socket, socket)
	frontend.Send(&pgproto3.StartupMessage{
		ProtocolVersion: pgproto3.ProtocolVersion30,
		Parameters:      map[string]string{"user": user},
	})
	frontend.Send(&pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(first)})
	check(f.t, frontend.Flush())
	must(frontend.Receive())
	return frontend
}

func challenge(frontend *pgproto3.Frontend) string {
	return string(must(frontend.Receive()).(*pgproto3.AuthenticationSASLContinue).Data)
}

func TestBadSCRAM(t *testing.T) {
	f := start(t, aliceWithTLS(t), describe)
	for _, c := range []struct{ mechanism, first, code, want string }{
		{"PLAIN", password, "08P01", "invalid SASL authentication mechanism"},
		{mechanismPlain, password + ",,,", "08P01", "malformed SCRAM message"},
		{mechanismPlain, "y,,n=,r=x", "28000", "channel binding negotiation"},
		{mechanismPlain, "p=tls-server-end-point,,n=,r=x", "08P01", "contradicts"},
		{mechanismPlus, "n,,n=,r=x", "08P01", "contradicts"},
		{mechanismPlus, "p=tls-unique,,n=,r=x", "08P01", "binding type"},
		{mechanismPlain, "n,a=bob,n=,r=x", "0A000", "authorization identity"},
		{mechanismPlain, strings.Repeat("x", maxSASLMessage), "08P01", "too large"},
	} {
		wantCode(t, nextError(f.beginSCRAM("alice", c.mechanism, c.first)), c.code, c.want)
	}
}

func TestBindingToAnotherCertificateFails(t *testing.T) {
	f := start(t, aliceWithTLS(t), describe)
	binding := must(NewPolicy(aliceWithTLS(t))).binding
	conversation := must(scram.SHA256.NewClient("", password, "")).NewConversationWithChannelBinding(binding)
	frontend := f.beginSCRAM("alice", mechanismPlus, must(conversation.Step("")))
	frontend.Send(&pgproto3.SASLResponse{Data: []byte(must(conversation.Step(challenge(frontend))))})
	check(t, frontend.Flush())
	wantCode(t, nextError(frontend), "28000", "channel binding check failed")
}

func TestUnknownUserLooksLikeAKnownOne(t *testing.T) {
	access := aliceWithTLS(t)
	f := start(t, access, describe)
	salt := func(user string) string {
		_, rest, _ := strings.Cut(challenge(f.beginSCRAM(user, mechanismPlain, "n,,n=,r=x")), ",")
		return rest
	}
	known := salt("alice")
	unknown := salt("nobody")
	f.SetPolicy(must(NewPolicy(access)))
	if len(known) != len(unknown) || known != salt("alice") || unknown != salt("nobody") || unknown == salt("nobody2") {
		t.Errorf("the salts %q and %q give the user away", known, unknown)
	}
}
