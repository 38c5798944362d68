package tap

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

const (
	page    = wal.LSN(8192)
	segment = wal.LSN(1 << 20)
)

func TestTheHorizonIsPastEveryPageOfItsOwn(t *testing.T) {
	t.Parallel()
	primary := walgen.New(layout, 1, origin)
	for primary.End() < origin+3*segment {
		primary.Append(walgen.Data, 50_000, 1)
	}
	type span struct{ from, to wal.LSN } // like every position in the table, counted from origin
	for _, c := range []struct {
		name        string
		written     []span
		start, want wal.LSN
	}{
		{"no hole", []span{{0, 3 * page}}, 100, 3 * page},
		{"a whole segment", []span{{0, segment}}, 100, segment},
		{"segments after the start's", []span{{0, 2*segment + page}}, 100, 2*segment + page},
		{"a hole", []span{{0, page}, {70 * page, 71 * page}}, 100, 71 * page},
		{"two holes", []span{{0, page}, {3 * page, 4 * page}, {segment - page, segment}}, 100, segment},
		{"the first page is the hole", []span{{0, segment}, {segment + page, segment + 2*page}}, 100, segment + 2*page},
		{"the start's first page is the hole", []span{{segment + page, segment + 2*page}}, segment, segment + 2*page},
		{"a switch's filler, and then a hole", []span{{0, page}, {2*segment - page, 2 * segment}}, 100, 2 * segment},
		{"a start beyond all", []span{{0, page}}, 9 * page, 9 * page},
		{"a start beyond every file", []span{{0, page}}, 9 * segment, 9 * segment},
	} {
		for _, zeroed := range []bool{false, true} {
			d := newDirectory(t)
			d.primary = primary
			for at := origin; at < origin+5*segment; at += segment {
				d.put(at, nil)
				if zeroed {
					d.put(at, make([]byte, segment))
				}
			}
			for _, s := range c.written {
				d.written = origin + s.from
				d.write(origin + s.to)
			}
			got, err := d.files().horizon(origin + c.start)
			if err != nil || got != origin+c.want {
				t.Errorf("%s, zeroed %t: got %s, %v; want %s", c.name, zeroed, got, err, origin+c.want)
			}
		}
	}
}

func TestTheHorizonPassesOverOtherTimelinesAndShortFiles(t *testing.T) {
	d := newDirectory(t)
	d.commit(100)
	other := walgen.New(layout, 2, origin+3*segment)
	other.Append(walgen.Data, 100, 1)
	d.must(os.WriteFile(filepath.Join(d.dir, layout.SegmentName(2, other.Start)), other.Bytes, 0o600))
	d.must(os.WriteFile(d.files().path(origin+segment), nil, 0o600))
	if got, err := d.files().horizon(origin); err != nil || got != origin+page {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOnlyAProxyThatAsksGetsAHorizonAndGetsItFirst(t *testing.T) {
	d := newDirectory(t)
	start := d.commit(100)
	tap := serve(d)
	asking := tap.dial(map[string]string{protocol.ParamAhead: "on"})
	d.commit(20_000) // after the login, and before the start

	p := tap.start(asking, start)
	if got := p.horizon(); got != origin+3*page {
		t.Errorf("the horizon is %s", got)
	}
	p.expect(d.written)
	tap.connect(start).expect(d.written)
}

func TestAnUnreadableSegmentGivesNoHorizon(t *testing.T) {
	d := newDirectory(t)
	start := d.commit(100)
	d.must(os.Mkdir(d.files().path(origin+segment), 0o700))
	tap := serve(d)
	p := tap.start(tap.dial(map[string]string{protocol.ParamAhead: "on"}), start)
	if got := p.horizon(); got != 0 {
		t.Errorf("the horizon is %s", got)
	}
	p.expect(d.commit(100))
}
