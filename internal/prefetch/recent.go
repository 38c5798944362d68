package prefetch

import (
	"hash/maphash"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// recentSeconds is how long a page is assumed to stay cached after a record referred to it.
const recentSeconds = 60

var recentSeed = maphash.MakeSeed()

// recentBlocks remembers blocks by hash, in 2 MB. One that it forgets costs a look at the page cache.
type recentBlocks [1 << 18]struct{ tag, second uint32 }

// touch remembers a block, and reports whether it was recent already.
func (r *recentBlocks) touch(ref wal.BlockRef, now time.Time) bool {
	hash := maphash.Comparable(recentSeed, [5]uint32{ref.Tablespace, ref.Database, ref.Node, uint32(ref.Fork), ref.Block})
	entry, tag, second := &r[hash%uint64(len(r))], uint32(hash>>32), uint32(now.Unix())
	recent := entry.tag == tag && second-entry.second < recentSeconds
	entry.tag, entry.second = tag, second
	return recent
}
