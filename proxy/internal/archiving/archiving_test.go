package archiving

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func TestAReloadStartsAndStopsTheArchiver(t *testing.T) {
	f := fixture.New(t)
	a := New(f.Settings, f.Store, f.Logger)
	f.Must(a.Open())
	f.StartLog()
	f.Go(func(ctx context.Context) {
		if err := a.Run(ctx, f.Log); err != nil {
			t.Error(err)
		}
	})
	if a.Status() != nil || a.Needed(f.Log) != math.MaxUint64 {
		t.Error("a proxy with no archive keeps WAL for one")
	}

	destination := t.TempDir()
	f.Reload("archive: {command: 'cp %p " + destination + "/%f'}")
	f.Until("the archiver", func() bool { return a.Status() != nil })
	f.Write(1 << 20)
	f.Until("an archived file", func() bool { return a.Status().Files == 1 })
	_, err := os.Stat(filepath.Join(destination, fixture.Layout.SegmentName(1, fixture.Start)))
	f.Must(err)

	f.Reload()
	f.Until("the archiver's end", func() bool { return a.Status() == nil })
}
