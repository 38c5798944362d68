package event

import (
	"slices"
	"testing"
)

func TestListenersRunInOrder(t *testing.T) {
	var e Of[int]
	var heard []int
	e.Listen(func(n int) { heard = append(heard, n) })
	e.Listen(func(n int) { heard = append(heard, -n) })
	e.Fire(1)
	if !slices.Equal(heard, []int{1, -1}) {
		t.Errorf("heard %d", heard)
	}
}

func TestWakeUpsCountAsOne(t *testing.T) {
	s := NewSignal()
	s.Wake()
	s.Wake()
	if len(s) != 1 {
		t.Errorf("%d wake-ups are pending", len(s))
	}
}
