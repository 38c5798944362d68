package fanout

import "testing"

func TestAClientCatchesUpFromFilesWithOrWithoutARun(t *testing.T) {
	b := newBench(t)
	b.Write(3<<20 + 12345) // thrice the ring
	b.standby("with a run")

	for range maxRuns { // as so many stalled clients would
		runsInUse <- struct{}{}
	}
	t.Cleanup(func() {
		for range maxRuns {
			<-runsInUse
		}
	})
	b.standby("without")
	for _, c := range b.All() {
		if fromFiles := c.Status().DiskBytes; fromFiles < 2<<20 {
			t.Errorf("the client %q read only %d bytes from files", c.name, fromFiles)
		}
	}
}
