package archive

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// refuseWrites answers the writes that match with an error.
func refuseWrites(matches func(http.Header) bool, status int, code string) testbed.Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && matches(r.Header) {
			testbed.S3Error(status, code)(w, r, nil)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func testEncryption(t *testing.T, s3 *testbed.S3) {
	const header = "X-Amz-Server-Side-Encryption"
	for i, c := range []struct{ kind, key, want string }{
		{"none", "", ""}, {"s3", "", "AES256"}, {"kms", "", "aws:kms"}, {"kms", "alias/wal", "aws:kms"},
	} {
		r := newRig(t, s3, testLayout, func(s *config.S3) {
			s.Encryption = c.kind
			s.KMSKeyID = c.key
		})
		r.gateway.SetFault(refuseWrites(func(h http.Header) bool {
			return h.Get(header) != c.want || h.Get(header+"-Aws-Kms-Key-Id") != c.key
		}, http.StatusForbidden, "AccessDenied"))
		name := "0000000" + string(rune('2'+i)) + ".history"
		must(t, r.put(t.Context(), testLayout, fileOf(name, []byte(c.kind))))
		r.wantRestored(name, []byte(c.kind))

		r.gateway.SetFault(testbed.S3Error(http.StatusNotImplemented, "NotImplemented"))
		err := r.createIdentity(t.Context(), testLayout)
		if strings.Contains(err.Error(), "archive.s3.encryption") != (c.want != "") {
			t.Errorf("%+v: the refusal is %v", c, err)
		}
	}
}

func testNoConditions(t *testing.T, s3 *testbed.S3) {
	conditional := func(h http.Header) bool { return h.Get("If-None-Match") != "" }
	f := fileOf("00000002.history", []byte("first"))
	r := newRig(t, s3, testLayout)
	for status, code := range map[int]string{501: "NotImplemented", 400: "InvalidArgument"} {
		r.gateway.SetFault(refuseWrites(conditional, status, code))
		wantError(t, r.put(t.Context(), testLayout, f), "If-None-Match, set archive.s3.unconditional_writes")
		_, err := r.TryWrite(t.Context())
		wantError(t, err, "If-None-Match, set archive.s3.unconditional_writes")
	}

	r = newRig(t, s3, testLayout, func(s *config.S3) { s.UnconditionalWrites = true })
	r.gateway.SetFault(refuseWrites(conditional, http.StatusNotImplemented, "NotImplemented"))
	must(t, (&probedStore{Store: r.Store, logger: zap.NewNop()}).claim(t.Context(), testLayout))
	must(t, r.put(t.Context(), testLayout, f))
	wantError(t, r.put(t.Context(), testLayout, fileOf(f.name, []byte("rival"))), "different content")
	r.wantRestored(f.name, []byte("first"))
}

func testTryWrite(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	before := s3.Keys(t.Name())
	try := func(fault testbed.Fault, wantLeft string) {
		t.Helper()
		r.gateway.SetFault(fault)
		left, err := r.TryWrite(t.Context())
		must(t, err)
		if after := s3.Keys(t.Name()); left != wantLeft || slices.Equal(after, before) != (left == "") {
			t.Errorf("it says that it left %q, and the archive has %q", left, after)
		}
	}
	// careless keeps what it is sent, whatever the checksum.
	careless := func(others testbed.Fault) testbed.Fault {
		return func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			if request.Method == http.MethodPut {
				s3.Put(t.Name()+"/"+trialKey, []byte("kept"))
			} else {
				others(w, request, server)
			}
		}
	}
	denied := testbed.S3Error(http.StatusForbidden, "AccessDenied")
	try(nil, "")
	try(careless(denied), r.bucket.url(trialKey))
	try(careless(func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }), "")
	r.gateway.SetFault(denied)
	if _, err := r.TryWrite(t.Context()); !IsDenied(err) {
		t.Errorf("got %v, want a denial", err)
	}
}
