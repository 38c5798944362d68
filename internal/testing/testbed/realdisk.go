package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// RealDiskDir names a new data directory under /var/tmp, which unlike the
// scratch directory is not memory. The directory itself is not created.
func (b *Bed) RealDiskDir(name string) string {
	b.Helper()
	parent, err := os.MkdirTemp("/var/tmp", "walproxy-test-")
	b.Must(err)
	b.Cleanup(func() { b.Must(os.RemoveAll(parent)) })
	b.Must(b.space.handOver(parent))
	return filepath.Join(parent, name)
}

// HasDirectFile reports whether the process has a file open with O_DIRECT.
func (p *Process) HasDirectFile() bool {
	p.bed.Helper()
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", p.PID()))
	p.bed.Must(err)
	for _, path := range paths {
		info, _ := os.ReadFile(path) // it may have been closed meanwhile
		_, rest, _ := strings.Cut(string(info), "flags:\t")
		octal, _, _ := strings.Cut(rest, "\n")
		if flags, _ := strconv.ParseInt(octal, 8, 64); flags&syscall.O_DIRECT != 0 {
			return true
		}
	}
	return false
}
