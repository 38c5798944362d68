package archive

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/walproxy/walproxy/internal/disk"
)

func TestCommandContract(t *testing.T) {
	t.Parallel()
	dir := disk.Dir(filepath.Join(t.TempDir(), "it's $(a) dir"))
	must(t, dir.MakeDir("."))
	core, logs := observer.New(zap.InfoLevel)
	c := &command{logger: zap.New(core)}
	defer c.endChildren()
	put := func(ctx context.Context, text string, timeout time.Duration) error {
		c.shell = shell{text, timeout, dir}
		f := file{firstSegment, 6, 4, strings.NewReader("data and more")}
		return c.put(ctx, testLayout, f)
	}
	read := func(name string) string {
		content, _ := os.ReadFile(dir.Path(name))
		return string(content)
	}

	must(t, put(t.Context(), `echo %f $(basename "%p") 100%%p %x %{system_id} > said; mv %p moved`, 0))
	want := fmt.Sprintf("%s %[1]s 100%%p %%x 7\n", firstSegment)
	if read("said") != want || read("moved") != "data\x00\x00" {
		t.Errorf("the command said %q and got %q", read("said"), read("moved"))
	}

	wantError(t, put(t.Context(), "yes | head -c 1000000; echo the cause >&2; exit 3", 0),
		"^archive.command failed: exit status 3: y . y . y . y . the cause$")
	output := fmt.Sprint(logs.TakeAll()[0].ContextMap()["output"])
	if len(output) > maxOutput || !strings.HasSuffix(output, "the cause") {
		t.Errorf("logged %d bytes of output, without the cause", len(output))
	}
	wantError(t, put(t.Context(), "kill -9 $$", 0), "signal: killed")

	t.Log("a timeout ends the command's children too, and is a failure whatever the command then says")
	stubborn := "trap 'exit 0' TERM; (trap '' TERM; exec sleep 600) & echo $! > child; wait"
	wantError(t, put(t.Context(), stubborn, time.Second), "timed out after 1s")
	awaitEnd(t, dir.Path("child"))

	t.Log("a helper that a command leaves is there for the next, and ends with the archiver")
	must(t, put(t.Context(), "sleep 600 >/dev/null 2>&1 & echo $! > child", 0))
	must(t, put(t.Context(), "grep -q '^State:.[RSD]' /proc/$(cat child)/status", 0))
	c.endChildren()
	awaitEnd(t, dir.Path("child"))

	t.Log("a shutdown lets the command finish")
	stopping, stop := context.WithCancel(t.Context())
	stop()
	must(t, put(stopping, "sleep 0.1", 0))

	if left, err := dir.List(stagingDir); len(left) > 0 || err != nil {
		t.Errorf("copies were left: %q, %v", left, err)
	}
}
