package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// mishapVariable makes the test binary a walproxy, whose store meets the mishap that it names.
const mishapVariable = "WALPROXY_TEST_MISHAP"

func raise(signal syscall.Signal) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) {
		_ = syscall.Kill(os.Getpid(), signal)
		select {}
	}
}

var mishaps = map[string]http.HandlerFunc{
	"missing": http.NotFound,
	"refusal": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
	"panic": func(http.ResponseWriter, *http.Request) {
		go panic("on another goroutine")
		select {}
	},
	"fatal":   func(http.ResponseWriter, *http.Request) { new(sync.Mutex).Unlock() },
	"SIGQUIT": raise(syscall.SIGQUIT),
	"SIGSEGV": raise(syscall.SIGSEGV),
	"SIGTERM": raise(syscall.SIGTERM),
}

func TestMain(m *testing.M) {
	mishap := mishaps[os.Getenv(mishapVariable)]
	if mishap == nil {
		os.Exit(m.Run())
	}
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "walproxy.json") {
			mishap(w, r)
			return
		}
		http.ServeContent(w, r, "", time.Now(),
			strings.NewReader(`{"format":1,"system_id":"7","segment_size":1048576,"page_size":8192}`))
	}))
	settings := fmt.Sprintf("archive: {s3: {endpoint: %q, bucket: wal, access_key: a, secret_key: b}}", store.URL)
	if err := os.WriteFile("s3.yaml", []byte(settings), 0o600); err != nil {
		panic(err)
	}
	main()
	os.Exit(0)
}

func TestOnlyAMissingFileEndsRecovery(t *testing.T) {
	const (
		operands = " 00000002.history pg_wal/RECOVERYHISTORY"
		plain    = "restore" + operands + " -c s3.yaml"
		standby  = plain + " --standby"
	)
	for _, c := range []struct{ mishap, args, signalFiles, want string }{
		{"missing", plain, "", "exit status 1"},
		{"refusal", plain, "standby", "exit status 200"},
		{"panic", plain, "", "signal: aborted"},
		{"fatal", plain, "", "signal: aborted"},
		{"SIGQUIT", plain, "", "signal: aborted"},
		{"SIGSEGV", plain, "", "signal: aborted"},
		{"SIGTERM", plain, "", "signal: terminated"},

		{"missing", "restore", "", "exit status 200"},
		{"missing", "restore" + operands, "", "exit status 200"},
		{"missing", "restore" + operands + " -c absent.yaml", "", "exit status 200"},
		{"missing", "restore pg_wal/RECOVERYHISTORY 00000002.history -c s3.yaml", "", "exit status 200"},
		{"missing", "restor" + operands + " -c s3.yaml", "", "exit status 200"},
		{"missing", "--standby " + plain, "", "exit status 200"},
		{"missing", plain + " --bogus", "", "exit status 200"},
		{"missing", plain + " -h", "", "exit status 200"},
		{"missing", "restore --help", "", "exit status 0"},

		{"missing", standby, "standby", "exit status 1"},
		{"refusal", standby, "standby", "exit status 75"},
		{"refusal", standby, "standby recovery", "exit status 75"},
		{"refusal", standby, "", "exit status 75"}, // at the end of a promotion
		{"fatal", standby, "standby", "exit status 2"},
		{"refusal", standby, "recovery", "exit status 200"},
		{"fatal", standby, "recovery", "signal: aborted"},
	} {
		program, err := os.Executable()
		if err != nil {
			t.Fatal(err)
		}
		command := exec.CommandContext(t.Context(), program, strings.Fields(c.args)...)
		command.Dir = t.TempDir()
		command.Env = []string{mishapVariable + "=" + c.mishap, "GORACE=atexit_sleep_ms=0"}
		for name := range strings.FieldsSeq(c.signalFiles) {
			if err := os.WriteFile(command.Dir+"/"+name+".signal", nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		output, _ := command.CombinedOutput()
		if got := command.ProcessState.String(); got != c.want {
			t.Errorf("%+v: got %s: %.300s", c, got, output)
		}
	}
}
