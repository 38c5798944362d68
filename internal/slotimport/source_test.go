package slotimport

import "testing"

func TestWithEpoch(t *testing.T) {
	const epoch = 1 << 32
	for _, c := range []struct {
		name          string
		id            uint32
		current, want uint64
	}{
		{"no xmin", 0, 3*epoch + 900, 0},
		{"the first epoch", 700, 900, 700},
		{"a later epoch", 700, 3*epoch + 900, 3*epoch + 700},
		{"before a wraparound", epoch - 5, 3*epoch + 900, 3*epoch - 5},
		{"ahead of the snapshot", 901, 3*epoch + 900, 3*epoch + 901},
		{"ahead, across a wraparound", 3, 3*epoch - 1, 3*epoch + 3},
	} {
		if got := withEpoch(c.id, c.current); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}
