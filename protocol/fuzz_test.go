package protocol

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
	"time"
)

// frameHeader is CopyData's kind and length, which Append adds and Decode does not take.
const frameHeader = 5

type streamMessage interface {
	Decode(payload []byte) error
	Append(dst []byte) []byte
}

func sampleMessages() []streamMessage {
	now := time.UnixMicro(1_700_000_000_000_000)
	return []streamMessage{
		&WAL{Start: 1, End: 2, Time: now, Data: []byte("wal")}, &Keepalive{Sent: 3, Time: now, WantReply: true},
		&Status{Write: 5, Flush: 4, Time: now}, &Feedback{Time: now, Xmin: 1<<32 | 7},
		&Early{SystemID: 6, Timeline: 2, Start: 8, Data: []byte("early")}, &Confirm{UpTo: 9}, &Retract{To: 10},
		&Horizon{At: 11},
	}
}

func FuzzStreamMessage(f *testing.F) {
	for _, message := range sampleMessages() {
		f.Add(message.Append(nil)[frameHeader:])
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for i, message := range sampleMessages() {
			if message.Decode(payload) != nil {
				continue
			}
			frame := message.Append(nil)
			again := sampleMessages()[i]
			if len(frame) != frameHeader+len(payload) || int(be.Uint32(frame[1:])) != len(frame)-1 ||
				frame[frameHeader] != payload[0] {
				t.Fatalf("%x is framed as %x", payload, frame)
			}
			if err := again.Decode(frame[frameHeader:]); err != nil || !reflect.DeepEqual(again, message) {
				t.Fatalf("%+v reads back as %+v, %v", message, again, err)
			}
		}
	})
}

// FuzzCompressedFrame sends a good frame, so that the stream has a history, and then any bytes.
func FuzzCompressedFrame(f *testing.F) {
	var frames []byte
	for _, message := range sampleMessages() {
		frames = message.Append(frames)
	}
	var compressor Compressor
	first, _ := compressor.Append(nil, frames)
	second, _ := compressor.Append(nil, bytes.Repeat(frames, 3))
	f.Add(second[frameHeader:], true)
	f.Add(first[frameHeader:], false)
	f.Fuzz(func(t *testing.T, payload []byte, afterFirst bool) {
		var decompressor Decompressor
		var got []byte
		collect := func(inner []byte) error {
			if len(inner) == 0 || inner[0] == KindCompressed {
				t.Fatalf("a frame yields the message %x", inner)
			}
			got = slices.Concat(got, appendFrame(nil, inner[0], len(inner)-1), inner[1:])
			return nil
		}
		if afterFirst {
			if err := decompressor.Decode(first[frameHeader:], collect); err != nil || !bytes.Equal(got, frames) {
				t.Fatalf("a good frame yields %x, %v", got, err)
			}
		}
		total := 0
		_ = decompressor.Decode(payload, func(inner []byte) error {
			got = nil
			total += len(inner)
			return collect(inner)
		})
		if total > MaxPayload {
			t.Fatalf("a frame yields %d bytes", total)
		}
	})
}
