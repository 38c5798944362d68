package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// History files have their own directory, so that a rule that expires segments spares them.
const (
	segmentDir   = "wal"
	historyDir   = "history"
	objectSuffix = ".zst"
)

var errDiffers = errors.New("exists with different content, and is left alone")

// Store is one cluster's archive in S3. It never replaces or deletes an object.
// A method that is not told the cluster needs the Store that For returns.
type Store struct {
	bucket *bucket
}

// NewStore checks the settings and finds credentials. It contacts nobody.
func NewStore(settings *config.S3) (*Store, error) {
	b, err := newBucket(settings)
	if err != nil {
		return nil, fmt.Errorf("archive.s3: %w", err)
	}
	return &Store{b}, nil
}

func (s *Store) String() string { return s.bucket.url("") }

func keyOf(name string) string {
	if isHistory(name) {
		return historyDir + "/" + name + objectSuffix
	}
	return segmentDir + "/" + name + objectSuffix
}

func (s *Store) corrupt(key string, reason error) error {
	return &disk.DamageError{Path: s.bucket.url(key), Reason: reason.Error()}
}

// put succeeds once the archive holds the file, whoever wrote it. Looking first
// spares all but one of several proxies the work; the write's condition settles a race.
func (s *Store) put(ctx context.Context, layout wal.Layout, f file) error {
	s = s.For(layout.SystemID)
	if err := s.compare(ctx, layout, f); !errors.Is(err, ErrNotFound) {
		return err
	}
	o, err := newObject(f, layout.SystemID)
	if err != nil {
		return err
	}
	if err := s.bucket.create(ctx, keyOf(f.name), o.size, o.md5, o.open); !errors.Is(err, errExists) {
		return err
	}
	return s.compare(ctx, layout, f)
}

// compare reads all of the stored object, since success lets our own copy go.
// Two promotions may end one timeline in one segment, so last parts need only agree as far as both go.
func (s *Store) compare(ctx context.Context, layout wal.Layout, f file) error {
	s = s.For(layout.SystemID)
	m, err := s.manifest(ctx, layout, f.name)
	if err != nil {
		return err
	}
	differs := fmt.Errorf("%s %w", s.bucket.url(keyOf(f.name)), errDiffers)
	if m.Size != f.size {
		return differs
	}
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	return s.readAll(ctx, m, func(stored []byte, chunk int) error {
		own, err := f.readChunk(buf[:], chunk)
		shared := max(0, min(int64(len(stored)), min(m.Length, f.length)-int64(chunk)*chunkSize))
		if err == nil && !bytes.Equal(stored[:shared], own[:shared]) {
			return differs
		}
		return err
	})
}

func (s *Store) manifest(ctx context.Context, layout wal.Layout, name string) (*manifest, error) {
	s = s.For(layout.SystemID)
	tail, size, err := s.bucket.tail(ctx, keyOf(name), maxTrailer)
	if err != nil {
		return nil, err
	}
	m, err := parseTrailer(tail, size, name, layout)
	if err != nil {
		return nil, s.corrupt(keyOf(name), err)
	}
	return m, nil
}

func (s *Store) readAll(ctx context.Context, m *manifest, use func(p []byte, chunk int) error) error {
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	return s.read(ctx, m, 0, len(m.Frames), buf[:], use)
}

// read unpacks the chunks from..to into buf in turn, and calls use for each
// once it has passed its checks. A cut transfer resumes at the chunk that it broke.
func (s *Store) read(
	ctx context.Context, m *manifest, from, to int, buf []byte, use func(p []byte, chunk int) error,
) error {
	if from == to {
		return nil
	}
	s = s.For(m.SystemID)
	key := keyOf(m.Name)
	return s.bucket.retry(ctx, key, func(a *attempt) error {
		body, _, err := s.bucket.get(a, key, fmt.Sprint(m.offset(from), "-", m.offset(to)-1))
		if err != nil {
			return err
		}
		scratch := buffers.Get().(*[maxFrame]byte)
		defer buffers.Put(scratch)
		for ; from < to; from++ {
			packed := scratch[:m.Frames[from].Size]
			if _, err := io.ReadFull(body, packed); err != nil {
				return err
			}
			plain, err := m.decode(buf, packed, from)
			if err != nil {
				return final{s.corrupt(key, err)}
			}
			if err := use(plain, from); err != nil {
				return final{err}
			}
			a.advance()
		}
		return nil
	})
}
