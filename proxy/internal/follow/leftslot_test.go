package follow

import (
	"testing"
	"time"
)

func TestTheFateOfASlotOnAStandby(t *testing.T) {
	const promotion = 1000
	const farOn = promotion + costlyPin
	for name, c := range map[string]struct {
		slot       leftSlot
		unmoved    time.Duration
		hasPatroni bool
		want       slotFate
	}{
		"there is none":                {leftSlot{0, farOn}, time.Hour, false, leaveAlone},
		"moved past the promotion":     {leftSlot{promotion + 8, farOn}, time.Hour, false, leaveAlone},
		"the standby lags":             {leftSlot{promotion - 8, promotion}, time.Hour, false, lookAgain},
		"just seen":                    {leftSlot{promotion, farOn}, 0, false, lookAgain},
		"pins little":                  {leftSlot{promotion, promotion + 8}, shortPatience, false, lookAgain},
		"pins much":                    {leftSlot{promotion, farOn}, shortPatience, false, dropSlot},
		"pins much, and Patroni is on": {leftSlot{promotion, farOn}, shortPatience, true, lookAgain},
		"nothing ever moves it":        {leftSlot{promotion, promotion + 8}, leftSlotPatience, true, dropSlot},
	} {
		if got := c.slot.fate(promotion, c.unmoved, c.hasPatroni); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
