package archive

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// An object is a zstd file: one frame for each chunk of the content, then a
// skippable frame with
//
//	manifest  JSON
//	sum       CRC-32C of the skippable frame up to here, 4 bytes
//	size      of the whole skippable frame, 4 bytes
//
// So any chunk can be fetched and checked alone, whatever the segment size.
const (
	format = 1
	// chunkSize is the least segment size, so a chunk never spans two files.
	chunkSize = 1 << 20
	// maxFrame allows for a chunk that does not compress.
	maxFrame = chunkSize + 1<<10
	// maxTrailer holds the manifest of a 1 GB segment.
	maxTrailer = 48 << 10
	maxHistory = 16 << 20

	skippableMagic = 0x184D2A57
	trailerEdge    = 8 // bytes before the manifest, and after it

	// keptFrames bounds an upload's memory. Frames beyond it are compressed a
	// second time rather than spooled: archiving is what frees a full disk.
	keptFrames = 8 << 20
)

var le = binary.LittleEndian

// The codecs are made on first use, and leave a core to the commit path.
var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(
			nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(chunkSize),
			zstd.WithEncoderConcurrency(codecCores),
		)
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(chunkSize), zstd.WithDecoderConcurrency(codecCores))
	})
	buffers = sync.Pool{New: func() any { return new([maxFrame]byte) }}
)

// codecCores is read as the program starts, before the proxy raises GOMAXPROCS beyond its cores.
var codecCores = min(4, max(1, runtime.GOMAXPROCS(0)/2))

func chunkCount(size int64) int { return int((size + chunkSize - 1) / chunkSize) }

// manifest says what an object holds.
type manifest struct {
	Format   int     `json:"format"`
	SystemID uint64  `json:"system_id,string"`
	Name     string  `json:"name"`
	Size     int64   `json:"size"`
	Length   int64   `json:"length"`
	Frames   []frame `json:"frames"`
}

type frame struct {
	Size uint32 `json:"size"`
	Sum  uint32 `json:"crc32c"`
}

// offset is where a chunk's frame starts in the object.
func (m *manifest) offset(chunk int) (offset int64) {
	for _, f := range m.Frames[:chunk] {
		offset += int64(f.Size)
	}
	return offset
}

func (m *manifest) trailer() ([]byte, error) {
	text, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	out := le.AppendUint32(nil, skippableMagic)
	out = le.AppendUint32(out, uint32(len(text)+trailerEdge))
	out = append(out, text...)
	out = le.AppendUint32(out, disk.Checksum(0, out))
	return le.AppendUint32(out, uint32(len(out)+4)), nil
}

// parseTrailer finds the manifest in the last bytes of an object, and checks it
// against all that is known without it.
func parseTrailer(tail []byte, objectSize int64, name string, layout wal.Layout) (*manifest, error) {
	size := 0
	if len(tail) >= 4 {
		size = int(le.Uint32(tail[len(tail)-4:]))
	}
	if size < 2*trailerEdge || size > len(tail) {
		return nil, errors.New("it does not end in a manifest")
	}
	summed := tail[len(tail)-size : len(tail)-trailerEdge]
	sum := le.Uint32(tail[len(tail)-trailerEdge:])
	if disk.Checksum(0, summed) != sum {
		return nil, errors.New("its manifest fails its checksum")
	}
	m := new(manifest)
	switch err := json.Unmarshal(summed[trailerEdge:], m); {
	case m.Format != format:
		return nil, formatError(m.Format)
	case err != nil:
		return nil, fmt.Errorf("its manifest is malformed: %w", err)
	case m.SystemID != layout.SystemID:
		return nil, otherClusterError(m.SystemID, layout.SystemID)
	case m.Name != name:
		return nil, fmt.Errorf("it holds %.40q", m.Name)
	case m.Length < 0 || m.Length > m.Size || len(m.Frames) != chunkCount(m.Size),
		isHistory(name) && m.Size > maxHistory, !isHistory(name) && m.Size != layout.SegmentSize:
		return nil, fmt.Errorf("it holds a file of the wrong size, %d bytes", m.Size)
	}
	for _, f := range m.Frames {
		if f.Size == 0 || f.Size > maxFrame {
			return nil, fmt.Errorf("it lists a frame of %d bytes", f.Size)
		}
	}
	if want := m.offset(len(m.Frames)) + int64(size); objectSize != want {
		return nil, fmt.Errorf("it has %d bytes and not %d", objectSize, want)
	}
	return m, nil
}

func formatError(found int) error {
	return fmt.Errorf("it has format version %d, and this walproxy reads version %d: "+
		"use the release that wrote it or a later one", found, format)
}

func otherClusterError(found, want uint64) error {
	return fmt.Errorf("it belongs to another cluster: its system id is %d and not %d", found, want)
}

// decode checks a chunk's frame and unpacks it into buf.
func (m *manifest) decode(buf, packed []byte, chunk int) ([]byte, error) {
	if disk.Checksum(0, packed) != m.Frames[chunk].Sum {
		return nil, fmt.Errorf("frame %d fails its checksum", chunk)
	}
	codec, err := decoder()
	if err == nil {
		buf, err = codec.DecodeAll(packed, buf[:0])
	}
	if err != nil {
		return nil, fmt.Errorf("frame %d: %w", chunk, err)
	}
	if int64(len(buf)) != min(chunkSize, m.Size-int64(chunk)*chunkSize) {
		return nil, fmt.Errorf("frame %d unpacks to %d bytes", chunk, len(buf))
	}
	return buf, nil
}

// object is a file that is ready to be uploaded, any number of times.
type object struct {
	file    file
	kept    [][]byte // the first frames
	trailer []byte
	size    int64
	md5     string // lets the store refuse what was damaged on the way
}

func newObject(f file, systemID uint64) (*object, error) {
	o := &object{file: f}
	digest := md5.New()
	m := manifest{Format: format, SystemID: systemID, Name: f.name, Size: f.size, Length: f.length}
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	for chunk := range f.chunks() {
		packed, err := o.pack(buf[:0], chunk)
		if err != nil {
			return nil, err
		}
		digest.Write(packed)
		m.Frames = append(m.Frames, frame{uint32(len(packed)), disk.Checksum(0, packed)})
		o.size += int64(len(packed))
		if o.size <= keptFrames {
			o.kept = append(o.kept, bytes.Clone(packed))
		}
	}
	var err error
	o.trailer, err = m.trailer()
	digest.Write(o.trailer)
	o.size += int64(len(o.trailer))
	o.md5 = base64.StdEncoding.EncodeToString(digest.Sum(nil))
	return o, err
}

func (o *object) pack(out []byte, chunk int) ([]byte, error) {
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	codec, err := encoder()
	if err != nil {
		return nil, err
	}
	plain, err := o.file.readChunk(buf[:], chunk)
	if err != nil {
		return nil, err
	}
	return codec.EncodeAll(plain, out), nil
}

func (o *object) open() io.Reader { return &objectReader{object: o} }

type objectReader struct {
	*object
	next          int
	unread, spare []byte
}

func (r *objectReader) Read(p []byte) (n int, err error) {
	if len(r.unread) == 0 {
		switch {
		case r.next < len(r.kept):
			r.unread = r.kept[r.next]
		case r.next < r.file.chunks():
			r.spare, err = r.pack(r.spare[:0], r.next)
			if err != nil {
				return 0, err
			}
			r.unread = r.spare
		case r.next == r.file.chunks():
			r.unread = r.trailer
		default:
			return 0, io.EOF
		}
		r.next++
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
