package archive

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/wal"
)

// probedStore warns, once, of a store that would let two proxies overwrite each other.
type probedStore struct {
	*Store
	logger *zap.Logger
	probed bool
}

func (s *probedStore) claim(ctx context.Context, layout wal.Layout) error {
	if err := s.Store.claim(ctx, layout); err != nil || s.probed || !s.bucket.isConditional() {
		return err
	}
	honoured, err := s.honoursConditions(ctx, layout)
	if err != nil {
		return err
	}
	s.probed = true
	if !honoured {
		s.logger.Warn("the store ignores If-None-Match, so proxies must not share this prefix",
			zap.Stringer("archive", s.For(layout.SystemID)))
	}
	return nil
}

// honoursConditions tries to write a claimed prefix's identity again, which must fail.
func (s *Store) honoursConditions(ctx context.Context, layout wal.Layout) (bool, error) {
	err := s.createIdentity(ctx, layout)
	if errors.Is(err, errExists) {
		return true, nil
	}
	return false, err
}
