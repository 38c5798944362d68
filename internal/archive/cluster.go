package archive

import (
	"errors"
	"strconv"
	"strings"
)

// systemIDMark stands for the cluster's system identifier, which pg_upgrade changes.
const systemIDMark = "%{system_id}"

// ErrWhichCluster means that the prefix depends on a system identifier that is not known.
var ErrWhichCluster = errors.New("archive.s3.prefix has " + systemIDMark + ", and the cluster is not known")

// For returns one cluster's archive. That is s itself, unless its prefix has a
// place for the system identifier. Zero stands for a cluster that is not known.
func (s *Store) For(systemID uint64) *Store {
	if systemID == 0 || !s.bucket.needsSystemID() {
		return s
	}
	filled := *s.bucket
	filled.prefix = strings.ReplaceAll(filled.prefix, systemIDMark, strconv.FormatUint(systemID, 10))
	return &Store{&filled}
}

func (b *bucket) needsSystemID() bool { return strings.Contains(b.prefix, systemIDMark) }
