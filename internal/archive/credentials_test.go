package archive

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/config"
)

func TestAnInstanceRoleIsUsedOnlyWhenAskedFor(t *testing.T) {
	var fetches atomic.Int64
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut:
			fmt.Fprint(w, "session")
		case r.Header.Get("X-aws-ec2-metadata-token") != "session":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/"):
			fmt.Fprint(w, "archiver")
		default: // the first keys have expired by the next request
			n := fetches.Add(1)
			fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": "role%d", "SecretAccessKey": "secret", `+
				`"Token": "role-token", "Expiration": %q}`,
				n, time.Now().Add(time.Duration(2*n-3)*time.Hour).Format(time.RFC3339))
		}
	}))
	defer metadata.Close()
	// With these gone, the mock is the only service that the client can ask.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)

	var signed atomic.Value
	base := mockStore(t, func(_ http.ResponseWriter, r *http.Request) {
		_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		scope := strings.Split(credential, "/")
		signed.Store(strings.TrimSpace(scope[0] + " " + scope[2] + " " + r.Header.Get("X-Amz-Security-Token")))
	})
	wantSigned := func(settings config.S3, want ...string) {
		t.Helper()
		store, err := NewStore(&settings)
		must(t, err)
		for _, want := range want {
			_, err = store.layout(t.Context())
			must(t, err)
			if signed.Load() != want {
				t.Errorf("signed as %q, want %q", signed.Load(), want)
			}
		}
	}

	_, err := NewStore(&base)
	wantError(t, err, "archive.s3: no credentials")
	t.Setenv("AWS_ACCESS_KEY_ID", "environment")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	t.Setenv("AWS_SESSION_TOKEN", "token")
	wantSigned(base, "environment us-east-1 token")
	t.Setenv("AWS_REGION", "north")
	withKeys := base
	withRole := base
	withKeys.AccessKey = "file"
	withKeys.SecretKey = "secret"
	withKeys.Region = "south"
	wantSigned(withKeys, "file south")
	if fetches.Load() != 0 {
		t.Error("the metadata service was asked")
	}
	withRole.InstanceRole = true
	wantSigned(withRole, "role1 north role-token", "role2 north role-token", "role2 north role-token")
}
