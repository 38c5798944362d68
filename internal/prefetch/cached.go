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
	kept := blocks[:0]
	for len(blocks) > 0 {
		n := neighbours(blocks, lookGap, lookSpan, lookSpan)
		kept = f.appendUncached(kept, mapped, blocks[:n])
		blocks = blocks[n:]
	}
	return kept
}

// appendUncached looks at a run of nearby blocks with one call of mincore. That
// gives a byte for each page of memory, whose lowest bit says that it is
// cached. A block may span several pages, and counts as cached only if all are.
func (f *fetcher) appendUncached(kept []int64, mapped []byte, run []int64) []int64 {
	page := int64(os.Getpagesize())
	firstPage := run[0] * f.blockSize / page
	start, end := firstPage*page, (run[len(run)-1]+1)*f.blockSize
	pages := int((end-1)/page - firstPage + 1)
	f.resident = slices.Grow(f.resident[:0], pages)[:pages]
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&mapped[start])), uintptr(end-start), uintptr(unsafe.Pointer(&f.resident[0])))
	for _, block := range run {
		first, last := block*f.blockSize/page, ((block+1)*f.blockSize-1)/page
		states := f.resident[first-firstPage : last-firstPage+1]
		if errno != 0 || slices.ContainsFunc(states, func(state byte) bool { return state&1 == 0 }) {
			kept = append(kept, block)
		}
	}
	return kept
}
