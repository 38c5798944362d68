package pgclient

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/youmark/pkcs8"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// logsIn is the refusal of a conninfo that works.
const logsIn = ""

// beside tries conninfos on one server, with libpq and with Dial.
type beside struct {
	*testbed.Bed
	server *testbed.Postgres
}

// agree requires that both log in, or that both fail, and Dial with an error that matches refusal.
func (b beside) agree(keywords, refusal string) {
	b.Helper()
	conninfo := testbed.Conninfo(b.server, keywords)
	_, err := b.TryRun("psql", conninfo+" replication=true", "-Xwc", "IDENTIFY_SYSTEM")
	if (err == nil) != (refusal == logsIn) {
		b.Errorf("%s: libpq disagrees with the test: %v", keywords, err)
	}
	b.expect(keywords, refusal)
}

// expect is agree without libpq.
func (b beside) expect(keywords, refusal string) {
	b.Helper()
	err := logIn(connstring.Conninfo(testbed.Conninfo(b.server, keywords)))
	if (err == nil) != (refusal == logsIn) || !regexp.MustCompile(refusal).MatchString(fmt.Sprint(err)) {
		b.Errorf("%s: got %v, want %q", keywords, err, refusal)
	}
}

func logIn(conninfo connstring.Conninfo) error {
	host, err := conninfo.OnlyHost()
	if err != nil {
		return err
	}
	conn, err := Dial(context.Background(), conninfo.With("connect_timeout", "60"), host, nil)
	if err == nil {
		conn.Close()
	}
	return err
}

func (b beside) read(path string) string {
	content, err := os.ReadFile(path)
	b.Must(err)
	return string(content)
}

// present makes the server show a certificate, with any authorities between it and the root.
func (b beside) present(leaf *testbed.Certificate, between ...*testbed.Certificate) {
	chain := b.read(leaf.CertFile)
	for _, authority := range between {
		chain += b.read(authority.CertFile)
	}
	b.server.Settings["ssl"] = "on"
	b.server.Settings["ssl_cert_file"] = b.WriteFile("chain.crt", chain)
	b.server.Set("ssl_key_file", leaf.KeyFile)
}

// admit replaces the login method for replication over TCP.
func (b beside) admit(method string) {
	b.WriteFile(filepath.Join(b.server.DataDir, "pg_hba.conf"), "local all all trust\n"+method+"\n")
	b.server.Reload()
}

var authority = x509.Certificate{IsCA: true, BasicConstraintsValid: true}

func TestTLSAsInLibpq(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	b := beside{bed, bed.Primary("server")}
	root := bed.Certify("root", nil, authority)
	checkNames(b, root)
	checkRevocation(b, root)
	checkDemands(b, root)
	checkClientKeys(b, root)
}

func checkNames(b beside, root *testbed.Certificate) {
	const mismatch = "x509: .*(not|valid for) "
	as := func(host string) string {
		return "sslmode=verify-full hostaddr=127.0.0.1 sslrootcert=" + root.CertFile + " host=" + host
	}
	b.present(b.Certify("db.example", root, x509.Certificate{}))
	b.agree(as("DB.example"), logsIn)
	b.agree(as("db.example sslsni=0"), logsIn)
	b.agree(as("other.example"), mismatch)
	b.agree(as("other.example sslsni=0"), mismatch)
	b.agree(as("other.example sslmode=verify-ca"), logsIn)
	stranger := " sslrootcert=" + b.Certify("stranger", nil, authority).CertFile
	b.agree(as("db.example")+stranger, "unknown authority")
	b.agree("sslmode=require"+stranger, "unknown authority")

	b.present(b.Certify("*.db.example", root, x509.Certificate{}))
	b.agree(as("one.db.example"), logsIn)
	b.agree(as("one.two.db.example"), mismatch)
	b.agree(as("db.example"), mismatch)

	b.present(b.Certify("db.example", root, x509.Certificate{DNSNames: []string{"other.example", "127.0.0.1"}}))
	b.agree(as("db.example"), mismatch)
	b.agree(as("other.example"), logsIn)
	b.agree(as("127.0.0.1"), logsIn)

	constrained := authority
	constrained.PermittedDNSDomains = []string{"elsewhere.example"}
	narrow := b.Certify("narrow", root, constrained)
	b.present(b.Certify("db.example", narrow, x509.Certificate{}), narrow)
	b.agree(as("db.example"), "name constraints")

	try := b.agree
	if b.Version() < 15 { // whose libpq knows no addresses in a certificate
		try = b.expect
	}
	elsewhere := x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 2)}}
	b.present(b.Certify("127.0.0.1", root, elsewhere))
	try(as("127.0.0.1"), mismatch)
	try(as("127.0.0.2"), logsIn)
	b.present(b.Certify("db.example", root, elsewhere))
	try(as("db.example"), logsIn)
	b.present(b.Certify("127.0.0.1", root, x509.Certificate{DNSNames: []string{"other.example"}}))
	try(as("127.0.0.1"), logsIn)
}

func checkRevocation(b beside, root *testbed.Certificate) {
	middle := b.Certify("middle", root, authority)
	leaf := middle.Issue("leaf")
	b.present(leaf, middle)
	alone := " sslrootcert=" + b.WriteFile("alone.crt", b.read(middle.CertFile))
	both := " sslrootcert=" + b.WriteFile("both.crt", b.read(middle.CertFile)+b.read(root.CertFile))
	verified := "sslmode=verify-full sslrootcert=" + root.CertFile
	with := func(lists ...string) string {
		return verified + " sslcrl=" + b.WriteFile("revoked.crl", strings.Join(lists, ""))
	}
	tomorrow := time.Now().AddDate(0, 0, 1)
	ofRoot, ofMiddle := root.RevocationList(tomorrow), middle.RevocationList(tomorrow)
	forged := b.Certify("middle", nil, authority).RevocationList(tomorrow)
	b.agree(with(ofRoot, ofMiddle), logsIn)
	b.agree(with(ofRoot, middle.RevocationList(tomorrow, leaf)), "leaf.* is revoked")
	b.agree(with(root.RevocationList(tomorrow, middle), ofMiddle), "middle.* is revoked")
	b.agree(with(ofMiddle), "no current.*root")
	b.agree(with(ofRoot, forged), "no current.*middle")
	b.agree(with(ofRoot, middle.RevocationList(time.Now().Add(-time.Minute))), "no current.*middle")
	b.agree(with(ofRoot, ofMiddle)+both, logsIn)
	b.agree(with(root.RevocationList(tomorrow, middle), ofMiddle)+both, "middle.* is revoked")
	b.agree(with(ofMiddle)+both, "no current.*root")
	b.agree(with(ofMiddle)+alone, "unknown authority")
	b.expect(with("no list"), "sslcrl file has no revocation list")

	b.WriteFile("0000000a.r0", ofRoot)
	b.WriteFile("0000000b.r0", ofMiddle)
	b.expect(verified+" sslcrldir="+b.Dir, logsIn)
	b.WriteFile("0000000b.r0", middle.RevocationList(tomorrow, leaf))
	b.expect(verified+" sslcrldir="+b.Dir, "is revoked")

	b.present(leaf) // without the authority between, which the client has
	b.agree(with(ofRoot, ofMiddle)+both, logsIn)
}

func checkDemands(b beside, root *testbed.Certificate) {
	b.server.Settings["ssl_max_protocol_version"] = "TLSv1.2"
	b.present(root.Issue("leaf"))
	b.agree("sslmode=require channel_binding=require ssl_max_protocol_version=TLSv1.2", logsIn)
	b.agree("sslmode=require ssl_min_protocol_version=TLSv1.3", "protocol version")
	b.agree("sslmode=disable channel_binding=require", "channel binding")
	if b.Version() >= 17 {
		b.agree("sslmode=require sslnegotiation=direct require_auth=scram-sha-256", logsIn)
		b.agree("require_auth=md5", "require_auth")
		b.agree("sslmode=require sslcertmode=require", "sslcertmode")
	}
	b.admit("hostssl replication all all scram-sha-256")
	b.agree("sslmode=allow", logsIn)
	b.admit("hostnossl replication all all scram-sha-256")
	b.agree("sslmode=prefer", logsIn)
	b.agree("requiressl=1", "pg_hba.conf")
}

func checkClientKeys(b beside, root *testbed.Certificate) {
	b.server.Settings["ssl_ca_file"] = root.CertFile
	b.admit("hostssl replication all all cert")
	client := root.Issue(testbed.User)
	plain, _ := pem.Decode([]byte(b.read(client.KeyFile)))
	key, err := x509.ParsePKCS8PrivateKey(plain.Bytes)
	b.Must(err)
	encrypted, err := pkcs8.MarshalPrivateKey(key, []byte("open sesame"), nil)
	b.Must(err)
	modern := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: encrypted})
	traditional, err := x509.EncryptPEMBlock( //nolint:staticcheck // such keys are still about
		rand.Reader, "EC PRIVATE KEY", plain.Bytes, []byte("open sesame"), x509.PEMCipherAES256)
	b.Must(err)
	with := func(stored []byte) string {
		return "sslmode=require sslcert=" + client.CertFile + " sslkey=" + b.WriteFile("stored.key", string(stored))
	}
	b.agree(with([]byte(b.read(client.CertFile)+b.read(client.KeyFile))), logsIn)
	b.agree(with(plain.Bytes), logsIn)
	b.agree(with(modern)+" sslpassword='open sesame'", logsIn)
	b.agree(with(pem.EncodeToMemory(traditional))+" sslpassword='open sesame'", logsIn)
	b.agree(with(modern)+" sslpassword=wrong", "sslkey .* sslpassword")
	b.expect(with(modern), "sslpassword is not set")
	b.agree(with([]byte("no key")), "sslkey its key in PEM or DER")
}

func TestPasswordsAsInLibpq(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	b := beside{bed, bed.Primary("server")}
	use := func(password, encryption string) string {
		b.server.SQL(fmt.Sprintf("set password_encryption = '%s'; alter role %s password $$%s$$",
			encryption, testbed.User, password))
		return "password='" + password + "'"
	}
	for _, password := range []string{
		"20\u00b5s",
		"\ufb01ne\u00a0\u00adprint\u1806",
		"zero\u200bwidth",
		"\u00ad",              // of which nothing would be left
		"\u00b5\U0001f600",    // unassigned
		"\u00b5\U0001f130",    // unassigned, though its normal form is not
		"\u05d0\u00a0e\u0301", // in two directions
		"\u05d0\u00a0" + strings.Repeat("e\u0301", 30),
		strings.Repeat("\u00b5", 32),
	} {
		b.agree(use(password, "scram-sha-256"), logsIn)
	}
	b.agree("password=\u00b5", "password authentication failed")

	use("20\u00b5s", "scram-sha-256")
	b.agree("password='' passfile="+b.WriteFile("pgpass", "*:*:*:*:20\u00b5s\n"), logsIn)
	b.agree("password='' dbname=own passfile="+b.WriteFile("pgpass", "*:*:own:*:20\u00b5s\n"), logsIn)
	b.admit("host replication all all md5")
	b.agree(use("20\u00b5s", "md5"), logsIn)
	b.admit("host replication all all password")
	b.agree("password=20\u00b5s", logsIn)
	b.admit("local replication all md5")
	bySocket := b.WriteFile("pgpass", b.Dir+":*:*:*:20\u00b5s\n")
	b.agree("password='' host="+b.Dir+" passfile="+bySocket, logsIn)
}
