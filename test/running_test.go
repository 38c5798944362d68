package test

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestNewProxyIsReadyOnceItReachesItsUpstream(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.Stopped())
	proxy := bed.Proxy("proxy", primary, testbed.Stopped())

	proxy.Launch()
	waitForUpstreamError(bed, proxy, "refused")
	_, err := proxy.Get("/readyz")
	requireFailure(bed, err, "503")
	_, err = bed.TryConnect(proxy)
	requireError(bed, err, "57P03", "")

	primary.Start()
	proxy.WaitReady()
	bed.Connect(proxy).Row("IDENTIFY_SYSTEM")
}

func TestStatus(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary)
	before := proxy.CatchUp(primary)
	stream := bed.Connect(proxy, "application_name=watcher").Stream(before.Confirmed.LSN)
	end := primary.WriteWAL(1)
	stream.ReadTo(end)
	stream.SendStatus(end, end-8, end-16, false)

	s := proxy.WaitFor("the client's report, and all positions to meet", func(s testbed.Status) bool {
		return s.Client("watcher").Write.LSN == end && s.Acknowledged == s.Received && s.Mark == s.Received
	})
	client := s.Client("watcher")
	if client.Sent.LSN < end || client.Flush.LSN != end-8 || client.Replay.LSN != end-16 {
		t.Errorf("the client stands at %s, but shows as %+v", end, client)
	}
	if s.Timeline != 1 || !isStreaming(s) || s.Tap.State != "off" || s.EarlyBytes != 0 ||
		s.ConfirmedBytes-before.ConfirmedBytes != int64(s.Confirmed.LSN-before.Confirmed.LSN) {
		t.Errorf("the status went from %+v to %+v", before, s)
	}

	// Status cannot tell a counter at zero from one that is missing.
	body, err := proxy.Get("/status")
	bed.Must(err)
	for _, counter := range []string{"early_bytes", "retracted_bytes", "lost_commits", "disk_bytes"} {
		if !strings.Contains(body, `"`+counter+`"`) {
			t.Errorf("/status lacks %s: %s", counter, body)
		}
	}
}

func TestSIGTERMExitsCleanly(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	tap := bed.Tap("tap", primary)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap))
	tail := proxy.CatchUp(primary).Confirmed.LSN
	proxy.WaitFor("the tap", isTapping)

	// None of these may hold it up: not logged in, idle, and no longer reading.
	bed.Dial(proxy)
	bed.Dial(tap)
	idle := bed.Connect(proxy)
	bed.Connect(proxy).Stream(tail)
	primary.WriteWAL(12)
	before := proxy.CatchUp(primary)

	tap.Stop()
	proxy.Stop()
	requireError(bed, idle.ReadReply().Error, "57P01", "")
	for line := range strings.Lines(proxy.Log() + tap.Log()) {
		var entry struct{ Level, Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Msg == "" || entry.Level == "error" {
			t.Errorf("want JSON logs with no errors, got %s", line)
		}
	}

	primary.Kill()
	proxy.Start()
	if after := proxy.Status(); after.Confirmed.LSN < before.Confirmed.LSN {
		t.Errorf("a clean stop took confirmed back from %s to %s", before.Confirmed, after.Confirmed)
	}
}

// A named pipe for a config file holds the process in its start-up.
func TestHangupDuringStartUp(t *testing.T) {
	bed := parallelBed(t)
	proxy := bed.Proxy("proxy", bed.ReservePort(), testbed.Stopped())
	pipe := bed.Path("pipe.yaml")
	bed.Must(errors.Join(syscall.Mkfifo(pipe, 0o600), os.Chmod(pipe, 0o644)))
	process := bed.Spawn("starting", []string{bed.Walproxy(), "run", "--config", pipe})
	var writer *os.File
	bed.Eventually("the proxy to open its file", func() (err error) {
		writer, err = os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err
	})
	process.Signal(syscall.SIGHUP)
	_, err := writer.Write(readFile(bed, "", proxy.ConfigPath))
	bed.Must(errors.Join(err, os.Rename(proxy.ConfigPath, pipe), writer.Close()))
	process.WaitForLog("reloaded the configuration")

	// With no log yet, everything still answers.
	proxy.WriteConfig()
	bed.Eventually("the proxy to listen", func() error {
		_, err := proxy.Get("/healthz")
		return err
	})
	if ready, present := bed.Scrape(proxy.Admin)["walproxy_ready"]; !present || ready != 0 {
		t.Errorf("walproxy_ready is %v; present: %v", ready, present)
	}
	requireCLI(bed, proxy, "^no clients", "status")
	requireCLIFailure(bed, proxy, "not reached its upstream", "slot", "create", "early")
	process.Stop()
	requireCLIFailure(bed, proxy, "is it running", "status")
}
