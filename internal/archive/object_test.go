package archive

import (
	"bytes"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

func encode(t *testing.T, f file, systemID uint64) []byte {
	t.Helper()
	o, err := newObject(f, systemID)
	must(t, err)
	stored, err := io.ReadAll(o.open())
	must(t, err)
	return stored
}

func decode(stored []byte, name string, layout wal.Layout) (content []byte, err error) {
	m, err := parseTrailer(stored[max(0, len(stored)-maxTrailer):], int64(len(stored)), name, layout)
	if err != nil {
		return nil, err
	}
	for chunk := range m.Frames {
		p, err := m.decode(nil, stored[m.offset(chunk):m.offset(chunk+1)], chunk)
		if err != nil {
			return nil, err
		}
		content = append(content, p...)
	}
	return content, nil
}

// The format is a promise, so this spells it out apart from the code that writes it.
func TestFormatOneIsPlainZstdAndStaysReadable(t *testing.T) {
	const name, content = "00000002.history", "1\t0/3000000\tno recovery target specified\n"
	stock, err := zstd.NewReader(nil)
	must(t, err)
	defer stock.Close()
	if got, err := stock.DecodeAll(encode(t, fileOf(name, []byte(content)), 7), nil); string(got) != content {
		t.Errorf("zstd read %q, %v", got, err)
	}

	stored := "(\xb5/\xfd\x04\x00I\x01\x001\t0/3000000\tno recovery target specified\n" +
		"\\\x99\xf2\xf7W*M\x18\x7f\x00\x00\x00" +
		"{\"format\":1,\"system_id\":\"7\",\"name\":\"00000002.history\",\"size\":41,\"length\":41," +
		"\"frames\":[{\"size\":54,\"crc32c\":3159543480}]}" +
		"\xa9V\x88\xa8\x87\x00\x00\x00"
	if got, err := decode([]byte(stored), name, testLayout); string(got) != content {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestEveryChangeToAnObjectIsNoticed(t *testing.T) {
	const name = "00000002.history"
	stored := encode(t, fileOf(name, []byte(strings.Repeat("1\t0/3000000\treason\n", 20))), testLayout.SystemID)
	for i := range stored {
		flipped := bytes.Clone(stored)
		flipped[i] ^= 1 << (i % 8)
		for what, changed := range map[string][]byte{
			"flipped": flipped,
			"cut":     stored[:i],
			"dropped": slices.Concat(stored[:i], stored[i+1:]),
			"added":   slices.Concat(stored[:i], []byte{0xFF}, stored[i:]),
		} {
			if _, err := decode(changed, name, testLayout); err == nil {
				t.Errorf("byte %d was %s unnoticed", i, what)
			}
		}
	}
}

func TestAManifestWithAGoodChecksumIsStillChecked(t *testing.T) {
	layout := wal.Layout{SystemID: 7, SegmentSize: chunkSize}
	codec, err := encoder()
	must(t, err)
	for want, c := range map[string]struct {
		unpacked int
		change   func(*manifest)
	}{
		"format version 2": {chunkSize, func(m *manifest) { m.Format = 2 }},
		"another cluster":  {chunkSize, func(m *manifest) { m.SystemID++ }},
		`holds "other"`:    {chunkSize, func(m *manifest) { m.Name = "other" }},
		"wrong size, 1000 ": {1000, func(m *manifest) {
			m.Size = 1000
			m.Length = 1000
		}},
		"wrong size, 1048576 ":  {chunkSize, func(m *manifest) { m.Length = -1 }},
		"a frame of 4294967295": {chunkSize, func(m *manifest) { m.Frames[0].Size = math.MaxUint32 }},
		"unpacks to 1000 bytes": {1000, func(*manifest) {}},
		"exceeds":               {2 * chunkSize, func(*manifest) {}},
	} {
		packed := codec.EncodeAll(make([]byte, c.unpacked), nil)
		frames := []frame{{uint32(len(packed)), disk.Checksum(0, packed)}}
		m := manifest{format, 7, firstSegment, chunkSize, chunkSize, frames}
		c.change(&m)
		trailer, err := m.trailer()
		must(t, err)
		_, err = decode(append(packed, trailer...), firstSegment, layout)
		wantError(t, err, want)
	}
}

func TestTheLargestManifestFitsOneRead(t *testing.T) {
	frames := slices.Repeat([]frame{{maxFrame, math.MaxUint32}}, chunkCount(1<<30))
	largest := manifest{format, math.MaxUint64, firstSegment + wal.PartialSuffix, 1 << 30, 1 << 30, frames}
	trailer, err := largest.trailer()
	if err != nil || len(trailer) > maxTrailer {
		t.Errorf("it has %d bytes: %v", len(trailer), err)
	}
}
