package prefetch

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// uncached drops the blocks that are in the page cache. If the kernel will not
// say, it drops none. The mapping is never touched, so it takes no memory and
// a truncation cannot fault.
func (f *fetcher) uncached(fd int, blocks []int64) []int64 {
	// The kernel calls every page cached for a user who neither owns the file nor may write it.
	var stat unix.Stat_t
	if len(blocks) == 0 || unix.Fstat(fd, &stat) != nil || (os.Geteuid() != 0 && int(stat.Uid) != os.Geteuid()) {
		return blocks
	}
	mapped, err := unix.Mmap(fd, 0, int((blocks[len(blocks)-1]+1)*f.blockSize), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return blocks
	}
	defer func() { _ = unix.Munmap(mapped) }()
	const lookGap, lookSpan = 4, 512 // looking at a page costs far less than another call
	page, kept := int64(os.Getpagesize()), blocks[:0]
	for len(blocks) > 0 {
		n := neighbours(blocks, lookGap, lookSpan, lookSpan)
		firstPage, end := blocks[0]*f.blockSize/page, (blocks[n-1]+1)*f.blockSize
		pages := int((end-1)/page - firstPage + 1)
		f.resident = slices.Grow(f.resident[:0], pages)[:pages]
		_, _, errno := unix.Syscall(unix.SYS_MINCORE,
			uintptr(unsafe.Pointer(&mapped[firstPage*page])), uintptr(end-firstPage*page), uintptr(unsafe.Pointer(&f.resident[0])))
		for _, block := range blocks[:n] {
			own := f.resident[block*f.blockSize/page-firstPage : ((block+1)*f.blockSize-1)/page-firstPage+1]
			if errno != 0 || slices.ContainsFunc(own, func(state byte) bool { return state&1 == 0 }) {
				kept = append(kept, block)
			}
		}
		blocks = blocks[n:]
	}
	return kept
}
