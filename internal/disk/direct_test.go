package disk

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// The log appends at any offset, and erases back to any offset.
func TestDirectWritesKeepTheBytesBeforeThem(t *testing.T) {
	const size = 1 << 20
	dir := Dir(t.TempDir())
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	want := make([]byte, size)
	if err := WriteFile(dir, "segment", want); err != nil {
		t.Fatal(err)
	}
	file, err := dir.Open("segment", WriteDirect)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	lengths := []int{1, 100, directBlock - 1, directBlock, 3 * directBlock, directBatch + 1}
	for end := 0; end < size-directBatch-directBlock; {
		from, to := end, end+lengths[random.IntN(len(lengths))]
		if random.IntN(4) == 0 {
			from, to = end-random.IntN(min(end, 3*directBlock)+1), end
			end = from
			clear(want[from:to])
		} else {
			end = to
			_, _ = source.Read(want[from:to]) // it cannot fail
		}
		if n, err := file.WriteAt(want[from:to], int64(from)); err != nil || n != to-from {
			t.Fatalf("wrote %d bytes of %d: %v", n, to-from, err)
		}
		if got, err := ReadFile(dir, "segment"); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the file is wrong after a write from %d to %d: %v", from, to, err)
		}
	}
}
