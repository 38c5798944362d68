package pgversion

import "testing"

func TestAVersionIsFoundByItsNameOrItsMagic(t *testing.T) {
	for name, want := range map[string]struct {
		major   int
		isKnown bool
	}{
		"14.23":                     {14, true},
		"15.8 (Debian 15.8-1.pgdg)": {15, true},
		"18rc1":                     {18, true},
		"19devel":                   {19, true},
		"20beta1":                   {19, false},
		"140.0":                     {19, false},
		"13.4":                      {14, false},
		"":                          {14, false},
	} {
		if got, err := Named(name).Major, Check(Major(name)); got != want.major || (err == nil) != want.isKnown {
			t.Errorf("%q is taken for %d: %v", name, got, err)
		}
	}
	for magic, want := range map[uint16]int{0xD106: 14, 0xD10D: 14, 0xD118: 18, 0xD119: 19, 0xD120: 19, 0xD130: 19} {
		if got := OfMagic(magic).Major; got != want {
			t.Errorf("%X is taken for %d, want %d", magic, got, want)
		}
	}
}
