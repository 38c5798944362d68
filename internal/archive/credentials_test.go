package archive

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// clearAWSVariables leaves a test's mocks as the only services that the environment names.
func clearAWSVariables(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
}

func TestEachRoleSourceIsAskedAtItsOwnAddress(t *testing.T) {
	var asked sync.Map
	mock := func(name string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked.Store(name, true)
			testbed.Hang(w, r, nil)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	token := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(token, []byte("made-up"), 0o600))
	clearAWSVariables(t)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock("EC2"))
	t.Setenv("AWS_ENDPOINT_URL_STS", mock("STS"))
	// Each variable outranks those before it.
	for _, c := range []struct{ variable, value, want string }{
		{"AWS_REGION", "north", "EC2"},
		{"AWS_CONTAINER_CREDENTIALS_FULL_URI", mock("container"), "container"},
		{"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token, "container"},
		{"AWS_WEB_IDENTITY_TOKEN_FILE", token, "STS"},
	} {
		t.Setenv(c.variable, c.value)
		asked.Clear()
		testbed.New(t).Until("a request to "+c.want, func() bool { // on a busy machine, one may time out unsent
			keys, err := findCredentials(&config.S3{InstanceRole: true, Timeout: 50 * time.Millisecond})
			must(t, err)
			_, err = keys.GetWithContext(nil)
			wantError(t, err, "no credentials from .*"+c.want)
			_, found := asked.Load(c.want)
			return found
		})
		if _, found := asked.Load("EC2"); found && c.want != "EC2" {
			t.Errorf("with %s, the EC2 service was asked", c.variable)
		}
	}

	// This source's address is fixed, so no mock can stand there and nothing is asked.
	environment := map[string]string{
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/keys", "AWS_EC2_METADATA_SERVICE_ENDPOINT": mock("EC2"),
	}
	if source := findRoleSource(func(name string) string { return environment[name] }); source.endpoint != "" {
		t.Errorf("a task's token would go to %s", source.endpoint)
	}
}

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
	clearAWSVariables(t)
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
