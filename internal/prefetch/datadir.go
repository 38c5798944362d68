package prefetch

import (
	"fmt"
	"path/filepath"

	"github.com/walproxy/walproxy/internal/wal"
)

// dataDir says where a server's files are and how they are cut.
type dataDir struct {
	dir                      string
	version, catalogVersion  int
	blockSize, blocksPerFile int64
	layout                   wal.Layout
}

func (d dataDir) hasPossibleSizes() bool {
	return d.layout.Validate() == nil && d.blockSize >= 1<<10 && d.blockSize <= 32<<10 && d.blocksPerFile >= 1
}

func (d dataDir) sameFile(a, b wal.BlockRef) bool {
	return a.Relation == b.Relation && a.Fork == b.Fork &&
		int64(a.Block)/d.blocksPerFile == int64(b.Block)/d.blocksPerFile
}

// path names the file that holds a block.
func (d dataDir) path(ref wal.BlockRef) string {
	const defaultTablespace, globalTablespace = 1663, 1664
	var name string
	switch ref.Tablespace {
	case globalTablespace:
		name = fmt.Sprintf("global/%d", ref.Node)
	case defaultTablespace:
		name = fmt.Sprintf("base/%d/%d", ref.Database, ref.Node)
	default:
		name = fmt.Sprintf("pg_tblspc/%d/PG_%d_%d/%d/%d",
			ref.Tablespace, d.version, d.catalogVersion, ref.Database, ref.Node)
	}
	name += [16]string{1: "_fsm", 2: "_vm", 3: "_init"}[ref.Fork]
	if part := int64(ref.Block) / d.blocksPerFile; part > 0 {
		name += fmt.Sprint(".", part)
	}
	return filepath.Join(d.dir, name)
}
