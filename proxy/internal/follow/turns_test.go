package follow

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestACommandInterruptsTheAttemptAndComesBeforeTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := newTurns()
		var order []string
		go func() {
			for range 2 {
				turns.take()
				attempt, cancel := turns.untilWanted(t.Context())
				order = append(order, "attempt")
				<-attempt.Done()
				cancel()
				turns.give()
			}
		}()
		for range 2 {
			synctest.Wait()
			_ = turns.interruptFor(func() error {
				order = append(order, "command")
				return nil
			})
		}
		if want := []string{"attempt", "command", "attempt", "command"}; !slices.Equal(order, want) {
			t.Errorf("the order is %q", order)
		}
		if len(turns.resumed) == 0 {
			t.Error("the follower was not woken")
		}
	})
}
