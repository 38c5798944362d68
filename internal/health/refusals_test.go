package health

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestOnlyALoginThatIsLoggedAsRefusedIsHeldBack(t *testing.T) {
	for _, c := range []struct {
		failure error
		pause   time.Duration
		dials   int
	}{
		{&pgconn.PgError{Code: pgerrcode.InvalidPassword}, time.Hour, 1},
		{&pgconn.PgError{Code: pgerrcode.InvalidPassword}, -time.Hour, 3},
		{&pgconn.PgError{Code: pgerrcode.CannotConnectNow}, time.Hour, 3},
		{errSilent, time.Hour, 3},
	} {
		var refusals Refusals
		dials := 0
		for range 3 {
			_, err := unlessRefused(&refusals, "login", c.pause, func() (*int, error) {
				dials++
				return nil, c.failure
			})
			if !errors.Is(err, c.failure) {
				t.Errorf("got %v, want %v", err, c.failure)
			}
		}
		if dials != c.dials {
			t.Errorf("after %v, with a pause of %s, it dialled %d times, want %d", c.failure, c.pause, dials, c.dials)
		}
	}
}
