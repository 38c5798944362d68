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
	key := [5]uint32{ref.Tablespace, ref.Database, ref.Node, uint32(ref.Fork), ref.Block}
	hash := maphash.Comparable(recentSeed, key)
	entry := &r[hash%uint64(len(r))]
	tag := uint32(hash >> 32)
	second := uint32(now.Unix())
	recent := entry.tag == tag && second-entry.second < recentSeconds
	entry.tag = tag
	entry.second = second
	return recent
}
