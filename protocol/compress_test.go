package protocol

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func mustCompress(t *testing.T, c *Compressor, frames []byte) (payload []byte) {
	t.Helper()
	frame, err := c.Append(nil, frames)
	if err != nil {
		t.Fatal(err)
	}
	return frame[5:]
}

func TestEachCompressedFrameDecodesAtOnce(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var compressor Compressor
	var decompressor Decompressor
	for _, size := range []int{0, 1, 100, 8192, 128 << 10, MaxPayload/2 - 100, 100} {
		noise := make([]byte, size)
		_, _ = random.Read(noise) // it never fails
		for _, data := range [][]byte{noise, noise, make([]byte, size)} {
			want := Confirm{UpTo: 7}.Append(Early{Data: data}.Append(nil))
			var got []byte
			err := decompressor.Decode(mustCompress(t, &compressor, want), func(payload []byte) error {
				got = append(appendFrame(got, payload[0], len(payload)-1), payload[1:]...)
				return nil
			})
			if err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%d bytes come back as %d: %v", len(want), len(got), err)
			}
		}
	}
}

func TestFlippedBitNeverYieldsOtherWAL(t *testing.T) {
	data := []byte("a record that does not compress, so that its bytes cross as they are")
	frames := Early{Start: 1, Data: data}.Append(nil)
	payload := mustCompress(t, &Compressor{}, frames)
	for bit := range 8 * len(payload) {
		spoilt := bytes.Clone(payload)
		spoilt[bit/8] ^= 1 << (bit % 8)
		_ = new(Decompressor).Decode(spoilt, func(got []byte) error { // some bits of zstd's header do not matter
			if !bytes.Equal(got, frames[5:]) {
				t.Errorf("flipping bit %d yields %q", bit, got)
			}
			return nil
		})
	}
}

func TestOversizedCompressedFrameIsRefusedInLittleMemory(t *testing.T) {
	huge := make([]byte, 32<<20)
	pack := func(options ...zstd.EOption) []byte {
		encoder, err := zstd.NewWriter(nil, append(options, zstd.WithEncoderLevel(zstd.SpeedFastest))...)
		if err != nil {
			t.Fatal(err)
		}
		return encoder.EncodeAll(huge, nil)
	}
	narrow := pack(zstd.WithWindowSize(compressionWindow), zstd.WithSingleSegment(false))
	for name, c := range map[string]struct {
		declared int
		blocks   []byte
	}{
		"declared too large":   {len(huge), narrow},
		"larger than declared": {MaxPayload, narrow},
		"a wide window":        {100, pack(zstd.WithWindowSize(len(huge)), zstd.WithSingleSegment(false))},
		"a single segment":     {100, pack(zstd.WithSingleSegment(true))},
	} {
		payload := be.AppendUint32([]byte{KindCompressed}, uint32(c.declared))
		payload = be.AppendUint32(payload, crc32.Checksum(huge[:c.declared], castagnoli))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := new(Decompressor).inflate(append(payload, c.blocks...))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 8*compressionWindow {
			t.Errorf("%s: %v, after allocating %d bytes", name, err, used)
		}
	}
}
