package archive

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	identityKey = "walproxy.json"
	maxIdentity = 4 << 10
)

// ErrNoArchive is not ErrNotFound: a mistyped prefix must not pass for the end of WAL.
var ErrNoArchive = errors.New("no proxy has archived here; check archive.s3.bucket and archive.s3.prefix")

// identity says whose WAL a prefix holds.
type identity struct {
	Format int `json:"format"`
	wal.Layout
}

// layout returns the layout of the cluster that owns the prefix.
func (s *Store) layout(ctx context.Context) (wal.Layout, error) {
	text, _, err := s.bucket.tail(ctx, identityKey, maxIdentity)
	if errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("%s is missing: %w", s.bucket.url(identityKey), ErrNoArchive)
	}
	if err != nil {
		return wal.Layout{}, err
	}
	var id identity
	if err := json.Unmarshal(text, &id); err != nil {
		return wal.Layout{}, s.corrupt(identityKey, err)
	}
	if id.Format != format {
		return wal.Layout{}, fmt.Errorf("%s: %w", s, formatError(id.Format))
	}
	if err := id.Validate(); err != nil {
		return wal.Layout{}, s.corrupt(identityKey, err)
	}
	return id.Layout, nil
}

// claim makes sure that the prefix is this cluster's, taking it if it is nobody's.
func (s *Store) claim(ctx context.Context, layout wal.Layout) error {
	s = s.For(layout.SystemID)
	owner, err := s.layout(ctx)
	if errors.Is(err, ErrNoArchive) {
		err = s.createIdentity(ctx, layout)
		if err == nil || errors.Is(err, errExists) {
			owner, err = s.layout(ctx)
		}
	}
	switch {
	case err != nil:
		return err
	case owner.SystemID != layout.SystemID:
		return fmt.Errorf("%s: %w", s, otherClusterError(owner.SystemID, layout.SystemID))
	case owner != layout:
		return fmt.Errorf("%s holds WAL with another segment or page size; use a new prefix", s)
	}
	return nil
}

func (s *Store) createIdentity(ctx context.Context, layout wal.Layout) error {
	s = s.For(layout.SystemID)
	text, err := json.Marshal(identity{format, layout})
	if err != nil {
		return err
	}
	sum := md5.Sum(text)
	open := func() io.Reader { return bytes.NewReader(text) }
	return s.bucket.create(ctx, identityKey, int64(len(text)), base64.StdEncoding.EncodeToString(sum[:]), open)
}
