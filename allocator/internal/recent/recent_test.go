package recent

import (
	"slices"
	"testing"
	"time"
)

func TestCountsAgeAndLeaveTheWindow(t *testing.T) {
	start := time.Unix(1_500_000_000, 0)
	var c Counter
	c.Add(start)
	c.Add(start)
	c.Add(start.Add(2 * Step))
	history := c.History(start.Add(3 * Step))
	if want := []uint64{2, 0, 1, 0}; !slices.Equal(history[Steps-4:], want) {
		t.Errorf("the history is %v, and should end in %v", history, want)
	}
	if got := c.Sum(start.Add(Window)); got != 1 {
		t.Errorf("after a whole window the sum is %d, want 1", got)
	}
	c.Add(start.Add(10 * Window))
	if got := c.Sum(start.Add(10 * Window)); got != 1 {
		t.Errorf("after a long silence the sum is %d, want 1", got)
	}
}
