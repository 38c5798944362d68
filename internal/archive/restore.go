package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgdata"
	"github.com/walproxy/walproxy/internal/wal"
)

// backupHistoryName matches a file that PostgreSQL archives, and that never reaches a proxy.
var backupHistoryName = regexp.MustCompile(`^[0-9A-F]{24}\.[0-9A-F]{8}\.backup$`)

// Restore writes an archived file to path, atomically. Only ErrNotFound means
// that the archive is sound and lacks the file.
func (s *Store) Restore(ctx context.Context, name, path string) error {
	// A rename would replace even a device.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	dir := filepath.Dir(path)
	// Without a pg_control beside it, dir is no pg_wal, and own is zero.
	own, _ := pgdata.SystemID(filepath.Join(dir, ".."))
	here, _ := pgdata.SystemID(".")
	s = s.For(cmp.Or(own, here))
	layout, err := s.layout(ctx)
	if err != nil {
		return err
	}
	// PostgreSQL would take another cluster's segment for the end of its own WAL.
	if own != 0 && own != layout.SystemID {
		return fmt.Errorf("%s: %w", s, otherClusterError(layout.SystemID, own))
	}
	m, err := s.find(ctx, layout, name, dir)
	if errors.Is(err, ErrNotFound) {
		// A gateway that has just lost its store may answer 404 to everything.
		if _, err := s.layout(ctx); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	err = disk.Replace(disk.Dir(dir), filepath.Base(path), func(out disk.File) error {
		return s.readAll(ctx, m, func(p []byte, chunk int) error {
			_, err := out.WriteAt(p, int64(chunk)*chunkSize)
			return err
		})
	})
	if errors.Is(err, ErrNotFound) {
		return fmt.Errorf("%s was deleted while it was being read", s.bucket.url(keyOf(m.Name)))
	}
	return err
}

// find lets an ended timeline's last part stand in for its segment, which a
// recovery that ends there needs. It does not if the server has a copy that
// goes at least as far: PostgreSQL would replace that with the shorter one.
func (s *Store) find(ctx context.Context, layout wal.Layout, name, walDir string) (*manifest, error) {
	if backupHistoryName.MatchString(name) {
		return nil, fmt.Errorf("%s: %w", name, ErrNotFound)
	}
	if !isArchivable(name) { // as when %f and %p are swapped
		return nil, fmt.Errorf("%.80q is not the name of a WAL file", name)
	}
	m, missing := s.manifest(ctx, layout, name)
	if !errors.Is(missing, ErrNotFound) || !wal.IsSegmentName(name) {
		return m, missing
	}
	m, err := s.manifest(ctx, layout, name+wal.PartialSuffix)
	if errors.Is(err, ErrNotFound) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	local, err := os.Open(filepath.Join(walDir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	defer local.Close()
	switch err := s.compare(ctx, layout, file{m.Name, m.Size, m.Length, local}); {
	case err == nil:
		return nil, missing
	case errors.Is(err, errDiffers), errors.Is(err, io.EOF): // it is shorter, or a recycled file
		return m, nil
	default:
		return nil, err
	}
}
