package fanout

import (
	"testing"

	"github.com/walproxy/walproxy/internal/wal"
)

func TestCreditStopsAtWhatWasSent(t *testing.T) {
	const sent = 100
	before := progress{60, 50, 40}
	for report, want := range map[progress]progress{
		{100, 100, 100}:                         {100, 100, 100},
		{101, 101, 101}:                         before,
		{^wal.LSN(0), ^wal.LSN(0), ^wal.LSN(0)}: before,
		{90, 101, 70}:                           {90, 50, 70},
		{30, 20, 10}:                            {30, 20, 10},
		{90, 0, 0}:                              {90, 0, 0},
	} {
		if got := before.credit(report, sent); got != want {
			t.Errorf("%+v is credited as %+v, want %+v", report, got, want)
		}
	}
}
