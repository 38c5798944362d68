package proxy

import (
	"testing"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/clock"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestTheReleasePassesToAStandbysOtherStream(t *testing.T) {
	options := buffer.Options{FS: disk.Dir(t.TempDir()), Clock: clock.System{}, Logger: zap.NewNop(), IO: &iostat.Table{}, Memory: 1 << 20}
	log, err := buffer.Create(options, wal.Layout{SystemID: 1, SegmentSize: 1 << 20, PageSize: 8192}, 1, 1<<20, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	named := func(name string) *stream {
		return &stream{name: name, reader: log.NewReader(buffer.ReaderOptions{Timeline: 1})}
	}
	older, newer, other := named("standby"), named("standby"), named("other")
	var streams streamSet
	var grant releaseGrant

	streams.members.Store(&members{all: []*stream{older, newer, other}})
	if grant.grant("standby", &streams); grant.holder != newer {
		t.Error("the newest stream of that name did not get the release")
	}
	streams.members.Store(&members{all: []*stream{older, other}})
	if grant.withdraw(newer, &streams); grant.holder != older {
		t.Error("the release was not passed on")
	}
}
