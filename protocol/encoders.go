package protocol

// A zstd encoder takes megabytes, so the process has a fixed number. The first
// few streams keep one each, with their history in it. The others take turns
// at the rest, and begin a new zstd frame with every write.

import (
	"bytes"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxKeptEncoders covers a proxy's links to other regions. Each takes 4 MB.
	maxKeptEncoders = 4
	// keepEncoderFor is how long a stream may be silent, or gone, before another can take its encoder.
	keepEncoderFor = 5 * time.Second
	// sharedWindow spans the usual write, which is all the history that a shared encoder has. Each takes 2 MB.
	sharedWindow = 128 << 10
)

// encoder is all the memory that compressing takes.
type encoder struct {
	window int
	zstd   *zstd.Encoder
	masked []byte
	blocks bytes.Buffer
}

// beginFrame forgets the history, so that no stream refers to another's bytes.
func (e *encoder) beginFrame() (err error) {
	if e.zstd != nil {
		e.zstd.Reset(&e.blocks)
		return nil
	}
	e.zstd, err = zstd.NewWriter(&e.blocks, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(e.window), zstd.WithEncoderLevel(zstd.SpeedDefault),
		// Saving memory slows an encoder only once its history is full.
		zstd.WithLowerEncoderMem(e.window == sharedWindow))
	return err
}

// keptEncoder is an encoder that one stream has to itself.
type keptEncoder struct {
	mu sync.Mutex // held to compress, and never across I/O
	encoder
	owner *Compressor
	used  time.Time
}

var (
	keptEncoders [maxKeptEncoders]keptEncoder

	sharedEncoders = sync.Pool{New: func() any { return &encoder{window: sharedWindow} }}
	// sharedInUse has a place for each core, so a stream waits here only if it would have to wait for one.
	sharedInUse = make(chan struct{}, runtime.GOMAXPROCS(0))
)

// borrowEncoder reports whether the encoder has the stream's open frame.
func (c *Compressor) borrowEncoder() (e *encoder, hasHistory bool, giveBack func()) {
	now := time.Now()
	if kept := c.kept; kept != nil {
		kept.mu.Lock()
		if kept.owner == c {
			kept.used = now
			return &kept.encoder, true, kept.mu.Unlock
		}
		kept.mu.Unlock()
	}
	c.kept = claimEncoder(c, now)
	if c.kept != nil {
		return &c.kept.encoder, false, c.kept.mu.Unlock
	}
	sharedInUse <- struct{}{}
	shared := sharedEncoders.Get().(*encoder)
	return shared, false, func() {
		sharedEncoders.Put(shared)
		<-sharedInUse
	}
}

// claimEncoder returns a kept encoder that nobody has used lately, locked, or nil.
func claimEncoder(owner *Compressor, now time.Time) *keptEncoder {
	for i := range keptEncoders {
		kept := &keptEncoders[i]
		if !kept.mu.TryLock() {
			continue
		}
		if now.Sub(kept.used) >= keepEncoderFor {
			kept.owner = owner
			kept.used = now
			kept.window = compressionWindow
			return kept
		}
		kept.mu.Unlock()
	}
	return nil
}
