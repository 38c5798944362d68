package protocol_test

import (
	"bytes"
	"encoding/hex"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/walproxy/walproxy/protocol"
)

// The bytes in this file are what released taps and proxies send and expect.
// A change that needs other bytes breaks a rolling upgrade.

// copyDataHeader is the 'd' and the length that stand before each payload.
const copyDataHeader = 5

// fromHex ignores white space, and each line's comment.
func fromHex(t *testing.T, text string) []byte {
	t.Helper()
	var digits []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		digits = append(digits, strings.Fields(line)...)
	}
	decoded, err := hex.DecodeString(strings.Join(digits, ""))
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestGoldenParameters(t *testing.T) {
	for want, got := range map[string]string{
		"walproxy.early_window": protocol.ParamWindow,
		"walproxy.compression":  protocol.ParamCompression,
		"walproxy.ahead":        protocol.ParamAhead,
		"walproxy.role":         protocol.ParamRole,
	} {
		if got != want {
			t.Errorf("the parameter %s has become %s", want, got)
		}
	}
}

func TestGoldenMessages(t *testing.T) {
	type message interface {
		Append(dst []byte) []byte
		Decode(payload []byte) error
	}
	for kind, golden := range map[string]struct {
		value, blank message
		frame        string
	}{
		"e": {
			&protocol.Early{
				SystemID: 0x0102030405060708, Timeline: 0x0a0b0c0d, Start: 0x16b374d848, Data: []byte("WAL"),
			},
			&protocol.Early{},
			"64 0000001c 65 0102030405060708 0a0b0c0d 00000016b374d848 57414c",
		},
		"c": {&protocol.Confirm{UpTo: 0x16b374d848}, &protocol.Confirm{}, "64 0000000d 63 00000016b374d848"},
		"f": {&protocol.Horizon{At: 0x16b374d848}, &protocol.Horizon{}, "64 0000000d 66 00000016b374d848"},
		"x": {&protocol.Retract{To: 0x16b374d848}, &protocol.Retract{}, "64 0000000d 78 00000016b374d848"},
	} {
		frame := fromHex(t, golden.frame)
		if got := golden.value.Append(nil); !bytes.Equal(got, frame) {
			t.Errorf("%s is sent as %x, want %x", kind, got, frame)
		}
		err := golden.blank.Decode(frame[copyDataHeader:])
		if err != nil || !reflect.DeepEqual(golden.blank, golden.value) {
			t.Errorf("%s is read as %+v (%v), want %+v", kind, golden.blank, err, golden.value)
		}
	}
}

const startOfSegment = `
	64 00000085 77 0000000003000000 0000000003000068 0000000000000000  # w
	18d1 0600 01000000 0000000300000000 00000000 00000000              # a long page header
	0807060504030201 00000001 00200000`

const twoRecords = startOfSegment + `
	1d000000 bc020000 c8ffff0200000000 00150000 13d7a67f 6669727374 000000
	1e000000 bd020000 2800000300000000 00150000 f3a6faa4 7365636f6e64 0000`

// A record that crosses a page is not masked.
const acrossPages = `
	64 00000079 65 0102030405060708 00000001 0000000003001fe0          # e
	25000000 be020000 a01f000300000000 00150000 762d8419 6375742062792061
	18d1 0500 01000000 0020000300000000 05000000 00000000              # a short page header
	2070616765 000000                                                  # the rest of the record`

const confirmation = `
	64 0000000d 63 0000000003002040                                    # c`

// goldenStream is one connection. Each step has the messages as they are given,
// as zstd sees them, and as the release sent them. A record reads: length,
// transaction id, prev-link, flags, checksum, body and padding.
var goldenStream = []struct{ plain, masked, compressed string }{
	{
		plain: twoRecords,
		masked: startOfSegment + `
			1d000000 bc020000 c8ffff0200000000 00150000 00000000 6669727374 000000
			1e000000 01000000 0000000000000000 00150000 00000000 7365636f6e64 0000`,
		compressed: `64 0000006f 7a 00000086 c8fe4aaa
			28b52ffd0050cc020092c40f1cc03512c06814bf7fb4b18b3d119f9b92b2c02fc101c090f252feff7db780c0791c73821b
			00a013f51e6275f872333da95518ec404e5942397a5d5f30bc05090043090c610153ed60b192121910a1b3989641185c12`,
	},
	{
		plain: acrossPages + `
			1d000000 bf020000 e01f000300000000 00150000 0837651a 7468697264 000000` + confirmation,
		masked: acrossPages + `
			1d000000 02000000 981f000000000000 00150000 00000000 7468697264 000000` + confirmation,
		compressed: `64 00000077 7a 00000088 10bf9ba8
			3c03004285131fa04109e4891aa8a44a207c76f612499092c614506175858251b7844926ed1ecddefee3f1cb5f4e1144dff5b3e703
			a57db74e90c0adce522a2a16533df200cf02ff327837a320dcd09830eb2f030800a080ce2d9d378cd465430d01ea0849262b90504a`,
	},
	{ // The differences wrap around, and zstd refers to an earlier step.
		plain: twoRecords,
		masked: startOfSegment + `
			1d000000 fdffffff a8dfffffffffffff 00150000 00000000 6669727374 000000
			1e000000 01000000 0000000000000000 00150000 00000000 7365636f6e64 0000`,
		compressed: `64 00000026 7a 00000086 c8fe4aaa
			b4000038fdffffffa8dfff040023b640dc3c800b7611e80202`,
	},
}

func TestGoldenCompressedStreamDecodes(t *testing.T) {
	var decompressor protocol.Decompressor
	for i, step := range goldenStream {
		var got []byte
		err := decompressor.Decode(fromHex(t, step.compressed)[copyDataHeader:], func(payload []byte) error {
			got = append(got, 'd', 0, 0, 0, byte(4+len(payload)))
			got = append(got, payload...)
			return nil
		})
		if want := fromHex(t, step.plain); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("step %d is read as\n%x (%v), want\n%x", i, got, err, want)
		}
	}
}

// Another version of zstd may choose other blocks, so the test compares what they expand to.
func TestGoldenCompressedStreamEncodes(t *testing.T) {
	const (
		releasedWindow = 1 << 20
		blocksOffset   = copyDataHeader + 9 // after the kind, the size and the checksum
	)
	var blocks bytes.Reader
	decoder, err := zstd.NewReader(&blocks, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(releasedWindow))
	if err != nil {
		t.Fatal(err)
	}
	defer decoder.Close()

	var compressor protocol.Compressor
	for i, step := range goldenStream {
		frame, err := compressor.Append(nil, fromHex(t, step.plain))
		if err != nil {
			t.Fatal(err)
		}
		header := []byte{'d', 0, 0, 0, byte(len(frame) - 1)}
		header = append(header, fromHex(t, step.compressed)[copyDataHeader:blocksOffset]...)
		if !bytes.HasPrefix(frame, header) {
			t.Fatalf("step %d is sent as %x, which should begin with %x", i, frame, header)
		}

		want := fromHex(t, step.masked)
		got := make([]byte, len(want))
		blocks.Reset(frame[blocksOffset:])
		_, err = io.ReadFull(decoder, got)
		if err != nil || !bytes.Equal(got, want) || blocks.Len() > 0 {
			t.Fatalf("step %d expands to\n%x (%v, %d bytes unread), want\n%x", i, got, err, blocks.Len(), want)
		}
	}
}
