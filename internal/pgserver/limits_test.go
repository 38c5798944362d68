package pgserver

import (
	"net"
	"os"
	"path/filepath"
	"testing"
)

func TestLocalClientsHaveAFewPlacesAndThenShareTheRest(t *testing.T) {
	dir := must(os.MkdirTemp("", "local")) // t.TempDir may be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	f := startOn(t, must(net.Listen("unix", filepath.Join(dir, ".s.PGSQL.5432"))), alice(), describe)
	f.overflow.taken.Add(int64(f.maxSockets))
	defer f.overflow.taken.Add(-int64(f.maxSockets - 1))

	for range reservedLocals {
		who(t, must(f.connect("")))
	}
	wantCode(t, errorOn(must(net.Dial("unix", f.listener.Addr().String()))), "53300", "open files")

	f.overflow.taken.Add(-1)
	last := must(f.connect(""))
	if f.hasDescriptors(false) {
		t.Error("a client of the network could have the same place")
	}
	check(t, last.Close(t.Context()))
	eventually(t, "its place is free", func() bool { return f.hasDescriptors(false) })
}
