package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// compressionWindow bounds the history that either side keeps. WAL repeats
// itself mostly within a few pages, so more would buy little.
const compressionWindow = 1 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Compressor packs CopyData frames into one zstd stream that lasts as long as
// the connection. A compressed payload is 'z', the size of the frames inside as
// a uint32, their CRC-32C, and the stream's next whole blocks, in which WAL
// is masked. zstd's own checksum would come only at the end of the stream.
//
// A Compressor owns no buffers. It borrows one of the process's few encoders,
// and compresses less well while more than four Compressors are busy.
type Compressor struct {
	masker masker
	// kept is the encoder that had this stream's history at the last call, or nil.
	kept *keptEncoder
	// inFrame is set once the stream has an open zstd frame.
	inFrame bool
}

// endOfFrame is an empty zstd block that is marked as the last.
const endOfFrame = "\x01\x00\x00"

// Append adds one frame that holds frames, which are at most MaxPayload/2
// bytes. Nothing is kept back for a later call. dst may be frames[:0].
func (c *Compressor) Append(dst, frames []byte) ([]byte, error) {
	if len(frames) == 0 { // a receiver would not read the end of a zstd frame with nothing behind it
		return appendCompressed(dst, frames, nil), nil
	}
	e, hasHistory, giveBack := c.borrowEncoder()
	defer giveBack()
	e.blocks.Reset()
	if !hasHistory {
		if c.inFrame {
			e.blocks.WriteString(endOfFrame)
		}
		if err := e.beginFrame(); err != nil {
			return dst, err
		}
		c.inFrame = true
	}
	e.masked = append(e.masked[:0], frames...)
	eachRecord(e.masked, c.masker.mask)
	if _, err := e.zstd.Write(e.masked); err != nil {
		return dst, err
	}
	if err := e.zstd.Flush(); err != nil {
		return dst, err
	}
	return appendCompressed(dst, frames, e.blocks.Bytes()), nil
}

func appendCompressed(dst, frames, blocks []byte) []byte {
	sum := crc32.Checksum(frames, castagnoli) // before dst overwrites them
	dst = appendFrame(dst, KindCompressed, 8+len(blocks))
	dst = be.AppendUint32(dst, uint32(len(frames)))
	dst = be.AppendUint32(dst, sum)
	return append(dst, blocks...)
}

// Decompressor undoes a Compressor, in memory that no input can grow past a few megabytes.
type Decompressor struct {
	decoder *zstd.Decoder
	masker  masker
	blocks  bytes.Reader
	frames  []byte
}

// Decode calls visit with the payload of each frame inside a compressed
// payload. After an error the stream is lost.
func (d *Decompressor) Decode(payload []byte, visit func(payload []byte) error) error {
	frames, err := d.inflate(payload)
	if err != nil {
		return fmt.Errorf("corrupt compressed frame: %w", err)
	}
	for len(frames) > 0 {
		payload, frames, err = cutFrame(frames)
		if err != nil {
			return fmt.Errorf("corrupt compressed frame: %w", err)
		}
		if err := visit(payload); err != nil {
			return err
		}
	}
	return nil
}

// cutFrame returns the first frame's payload, which is never empty, and the frames after it.
func cutFrame(frames []byte) (payload, rest []byte, err error) {
	if len(frames) < 6 || frames[0] != 'd' || frames[5] == KindCompressed {
		return nil, nil, errors.New("it holds something other than stream messages")
	}
	size := 1 + int64(be.Uint32(frames[1:]))
	if size < 6 || size > int64(len(frames)) {
		return nil, nil, errors.New("a message inside is cut short")
	}
	return frames[5:size], frames[size:], nil
}

func (d *Decompressor) inflate(payload []byte) ([]byte, error) {
	p, err := body(payload, KindCompressed, 8, MaxPayload)
	if err != nil {
		return nil, err
	}
	size := int(be.Uint32(p))
	if size > MaxPayload {
		return nil, fmt.Errorf("it would expand to %d bytes, over the limit of %d", size, MaxPayload)
	}
	d.blocks.Reset(p[8:])
	if d.decoder == nil {
		d.decoder, err = zstd.NewReader(&d.blocks, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(compressionWindow), zstd.WithDecoderMaxMemory(compressionWindow))
		if err != nil {
			return nil, err
		}
	}
	d.frames = slices.Grow(d.frames[:0], size)[:size]
	if _, err := io.ReadFull(d.decoder, d.frames); err != nil {
		return nil, err
	}
	if d.blocks.Len() > 0 {
		return nil, errors.New("it holds more than it declares")
	}
	eachRecord(d.frames, d.masker.unmask)
	if crc32.Checksum(d.frames, castagnoli) != be.Uint32(p[4:]) {
		return nil, errors.New("its checksum is wrong")
	}
	return d.frames, nil
}
