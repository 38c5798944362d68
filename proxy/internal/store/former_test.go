package store

import (
	"errors"
	"math/rand/v2"
	"path"
	"reflect"
	"testing"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
)

// crashAt runs work until one of its I/O calls, and reports whether it got that far.
func crashAt(d *simdisk.Disk, call int, work func()) (crashed bool) {
	d.Before = func(simdisk.Op, string) error {
		call--
		if call < 0 {
			crashed = true
			panic("crash")
		}
		return nil
	}
	defer func() {
		d.Before = nil
		if crashed {
			_ = recover()
		}
	}()
	work()
	return false
}

func TestSettingALogAsideSurvivesPowerLossAtEveryStep(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	files := append([]string{"wal/000000010000000000000001", "wal/00000002.history", "sums/1"}, logFiles...)
	log := lineage.Lineage{SystemID: 1<<63 + 1, Standing: ballot.Standing{Promise: 64, NewestTimeline: 2}}
	for seed := range uint64(20) {
		for call, crashed := 0, true; crashed; call++ {
			random := rand.New(rand.NewPCG(seed, uint64(call)))
			d := simdisk.New(random)
			for _, name := range files {
				must(disk.MakeDirs(d, path.Dir(name)))
				must(disk.WriteFile(d, name, []byte(name)))
			}
			reopen := func() {
				_, err := loadFormer(d)
				must(err)
			}
			crashed = crashAt(d, call, func() {
				_, err := formerLogs{}.decide(d, log)
				must(err)
				reopen()
			})
			if seed%2 == 0 { // only the process dies, and the power fails as it starts again
				d.Crash()
				crashAt(d, random.IntN(40), reopen)
			}
			d.PowerLoss()

			former, err := loadFormer(d)
			must(err)
			d.PowerLoss()
			for _, name := range files { // all are in place, or all set aside
				content, err := disk.ReadFile(d, path.Join(former.Directory, name))
				if err != nil || string(content) != name {
					t.Fatalf("seed %d, call %d: %s has %q: %v", seed, call, name, content, err)
				}
			}
			if former.Directory == "" && crashed {
				continue
			}
			_, err = buffer.Open(buffer.Options{FS: d})
			if !errors.Is(err, buffer.ErrEmpty) || !reflect.DeepEqual(former.Clusters[log.SystemID], log) {
				t.Fatalf("seed %d, call %d: opening gave %v, and the record is %+v", seed, call, err, former)
			}
			must(disk.WriteFile(d, "catalog", nil))
			reopen()
			if stays, _ := disk.Exists(d, "catalog"); !stays {
				t.Fatalf("seed %d, call %d: the next log was set aside too", seed, call)
			}
		}
	}
}
