package benchkit

import (
	"fmt"
	"slices"
	"time"
)

// Samples are one figure's values, one from each round.
type Samples []float64

// Add records a round's value.
func (s *Samples) Add(value float64) { *s = append(*s, value) }

// AddMicroseconds records a round's duration, in microseconds.
func (s *Samples) AddMicroseconds(d time.Duration) { s.Add(float64(d.Microseconds())) }

// Median returns the middle value, or the greater of the middle two.
func (s Samples) Median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// Spread returns the range of the values, as a percentage of their median.
func (s Samples) Spread() string {
	return fmt.Sprintf("%.0f%%", 100*(slices.Max(s)-slices.Min(s))/s.Median())
}
