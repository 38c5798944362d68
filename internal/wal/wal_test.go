package wal

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"
)

func TestNames(t *testing.T) {
	for _, c := range []struct {
		size int64
		at   LSN
		name string
	}{
		{1 << 20, 0x1_FFF0_0000, "0000000A0000000100000FFF"},
		{16 << 20, 0x2_0300_0000, "0000000A0000000200000003"},
		{1 << 30, 0xFFFF_FFFF_C000_0000, "0000000AFFFFFFFF00000003"},
	} {
		layout := Layout{SegmentSize: c.size}
		timeline, start, ok := layout.ParseSegmentName(c.name)
		if got := layout.SegmentName(10, c.at+77); got != c.name || !ok || timeline != 10 || start != c.at {
			t.Errorf("%+v: named %s, parsed as %d %s %t", c, got, timeline, start, ok)
		}
	}
	for _, name := range []string{
		"", "0000000A0000000200000100", "0000000a0000000200000003", "0000000A00000002-0000003",
		"0000000A0000000200000003.partial",
	} {
		if _, _, ok := (Layout{SegmentSize: 16 << 20}).ParseSegmentName(name); ok {
			t.Errorf("%q passes for a segment", name)
		}
	}
	for _, text := range []string{"", "1", "/", "1/", "1/2/3", "1/2 ", "+1/2", "0x1/2", "100000000/0", "0/100000000"} {
		if at, err := ParseLSN(text); err == nil {
			t.Errorf("%q passes for %s", text, at)
		}
	}
}

func TestHistory(t *testing.T) {
	// Timeline 7 comes of a recovery to a point before timeline 4 began.
	h, err := ParseHistory(7, []byte("1\t0/1800000\tno recovery target specified\n\n# note\n"+
		"2\t0/5000000\tat restore point \"a b\"\n\n  4 0/3800000"))
	if want := []Fork{{1, 0x1800000}, {2, 0x5000000}, {4, 0x3800000}}; err != nil || !slices.Equal(h.Forks, want) {
		t.Fatalf("got %v, %v", h, err)
	}
	for at, want := range map[LSN]uint32{0x17FFFFF: 1, 0x1800000: 2, 0x37FFFFF: 2, 0x3800000: 7, 0x6000000: 7} {
		if got := h.TimelineAt(at); got != want {
			t.Errorf("%s is on timeline %d, want %d", at, got, want)
		}
	}
	if end, next, _ := h.End(2); end != 0x5000000 || next != 4 {
		t.Errorf("timeline 2 ends at %s, followed by %d", end, next)
	}
	if shared, _ := h.Shared(2); shared != 0x3800000 {
		t.Errorf("timeline 2 is shared up to %s", shared)
	}
	if name := h.SegmentFile(Layout{SegmentSize: 16 << 20}, 0x1000000); name != "000000020000000000000001" {
		t.Errorf("the segment of the first fork is %s", name)
	}
	for _, c := range []struct {
		earlier History
		want    bool
	}{
		{h, true}, {History{1, nil}, true}, {History{2, h.Forks[:1]}, true},
		{History{3, h.Forks[:1]}, false}, {History{2, []Fork{{1, 0x1800008}}}, false}, {History{7, h.Forks[:2]}, false},
	} {
		if h.Continues(c.earlier) != c.want {
			t.Errorf("continues %v: want %t", c.earlier, c.want)
		}
	}
	for _, content := range []string{"1", "x 0/1", "1 0", "0 0/1", "7 0/1", "2 0/1\n1 0/2", "1 0/1\n1 0/2", "-1 0/1"} {
		if h, err := ParseHistory(7, []byte(content)); err == nil {
			t.Errorf("%q passes for %v", content, h)
		}
	}
}

func FuzzHistory(f *testing.F) {
	f.Add(uint32(3), []byte("1\t0/3000060\tno recovery target specified\n\n2\t1/0\tx\n"), uint64(0x3000060))
	f.Fuzz(func(t *testing.T, timeline uint32, content []byte, at uint64) {
		h, err := ParseHistory(timeline, content)
		if err != nil {
			return
		}
		var plain []byte
		for i, fork := range h.Forks {
			plain = fmt.Appendf(plain, "%d\t%s\n", fork.Timeline, fork.At)
			_, next, ok := h.End(fork.Timeline)
			if !ok || next <= fork.Timeline || !h.Continues(History{fork.Timeline, h.Forks[:i]}) {
				t.Fatalf("%v does not follow on from its ancestor %d", h, fork.Timeline)
			}
		}
		if again, err := ParseHistory(timeline, plain); err != nil || !reflect.DeepEqual(again, h) {
			t.Fatalf("%v reads back as %v, %v", h, again, err)
		}
		if shared, ancestor := h.Shared(h.TimelineAt(LSN(at))); ancestor && LSN(at) >= shared {
			t.Fatalf("%v puts %s on a timeline that it left at %s", h, LSN(at), shared)
		}
	})
}

// tinyLayout puts page and segment boundaries within a fuzzer's reach.
var tinyLayout = Layout{SystemID: 7, SegmentSize: 512, PageSize: 128}

const tinyStart = 1024

// encodeRecords lays out valid records with these bodies. An empty one is a switch.
func encodeRecords(bodies [][]byte) (log []byte) {
	var prev LSN
	pos := func() LSN { return tinyStart + LSN(len(log)) }
	enterPage := func(remaining int) {
		if pos() != tinyLayout.PageStart(pos()) {
			return
		}
		header := make([]byte, LongHeaderSize)
		le.PutUint16(header, 0xD118)
		if remaining > 0 {
			header[2] |= pageContinues
		}
		if tinyLayout.Offset(pos()) == 0 {
			header[2] |= pageLong
		}
		le.PutUint32(header[4:], 1)
		le.PutUint64(header[8:], uint64(pos()))
		le.PutUint32(header[16:], uint32(remaining))
		le.PutUint64(header[24:], tinyLayout.SystemID)
		le.PutUint64(header[32:], uint64(tinyLayout.PageSize<<32|tinyLayout.SegmentSize))
		log = append(log, header[:tinyLayout.headerSize(pos())]...)
	}
	for _, body := range bodies {
		enterPage(0)
		record := append(make([]byte, recordHeaderSize), body...)
		le.PutUint32(record, uint32(len(record)))
		le.PutUint64(record[8:], uint64(prev))
		if len(body) == 0 {
			record[16] = 0x40
		}
		le.PutUint32(record[20:], crc32.Update(crc32.Checksum(body, castagnoli), castagnoli, record[:20]))
		prev = pos()
		for i, b := range record {
			enterPage(len(record) - i)
			log = append(log, b)
		}
		for pos()%8 != 0 || (len(body) == 0 && tinyLayout.Offset(pos()) != 0) {
			log = append(log, 0)
		}
	}
	return log
}

// FuzzScanner builds valid WAL, since no fuzzer finds checksums, and then writes over part of it.
func FuzzScanner(f *testing.F) {
	oneBlock := []byte{0, 0x20, 1, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0, 255, 1, 'd', 'm'}
	seed := slices.Concat(oneBlock, []byte("||"), bytes.Repeat([]byte("long"), 300), []byte("|end"))
	f.Add(seed, uint16(700), []byte{1}, uint8(6))
	f.Fuzz(func(t *testing.T, bodies []byte, offset uint16, damage []byte, piece uint8) {
		list := bytes.Split(bodies, []byte("|"))
		log := encodeRecords(list)
		scan := func(piece int) (records []string, err error) {
			scanner := NewScanner(tinyLayout, 1, tinyStart)
			for p := range slices.Chunk(log, piece) {
				err := scanner.Feed(p, func(r *Record) bool {
					old, _ := r.AppendBlocks(nil, 14)
					blocks, err := r.AppendBlocks(nil, 18)
					records = append(records, fmt.Sprint(r.Start, r.End, string(r.Head), old, blocks, err))
					return true
				})
				if err != nil {
					return records, err
				}
			}
			return records, nil
		}
		valid, err := scan(int(piece) + 1)
		if err != nil || len(valid) != len(list) {
			t.Fatalf("found %d of %d valid records: %v", len(valid), len(list), err)
		}
		copy(log[int(offset)%len(log):], damage)
		whole, wholeErr := scan(len(log))
		pieces, piecesErr := scan(int(piece) + 1)
		if !slices.Equal(whole, pieces) || (wholeErr == nil) != (piecesErr == nil) {
			t.Fatalf("%d records and %v at once, but %d and %v in pieces", len(whole), wholeErr, len(pieces), piecesErr)
		}
		// A CRC-32 misses no burst of up to four bytes.
		if len(damage) <= 4 && !slices.Equal(whole, valid[:min(len(whole), len(valid))]) {
			t.Fatalf("a damaged record passed")
		}
		_, _ = ReadLayout(log)
		_, _ = tinyLayout.FindAnchor(tinyStart+LSN(len(log)-1), int64(len(log)-1), func(p []byte, at LSN) error {
			copy(p, log[at-tinyStart:])
			return nil
		})
	})
}
