// Package recent counts events over the last few minutes, in fixed memory.
package recent

import "time"

const (
	// Step is the time that one count covers.
	Step = 15 * time.Second
	// Steps is how many counts are kept. The last is still filling.
	Steps = 20
	// Window is how far back they reach.
	Window = Steps * Step
)

// Counter counts events in each step. Steps follow the wall clock, so those of
// different counters line up. Its owner locks it.
type Counter struct {
	// latest is the number of the last step that had an event.
	latest int64
	counts [Steps]uint32
}

func stepOf(at time.Time) int64 { return at.UnixNano() / int64(Step) }

// Add counts an event.
func (c *Counter) Add(now time.Time) {
	step := stepOf(now)
	for skipped := max(c.latest, step-Steps) + 1; skipped <= step; skipped++ {
		c.counts[skipped%Steps] = 0
	}
	c.latest = max(c.latest, step)
	c.counts[c.latest%Steps]++
}

// History returns the count of each step, oldest first.
func (c *Counter) History(now time.Time) []uint64 {
	history := make([]uint64, Steps)
	first := stepOf(now) - Steps + 1
	for step := max(first, c.latest-Steps+1); step <= min(c.latest, stepOf(now)); step++ {
		history[step-first] = uint64(c.counts[step%Steps])
	}
	return history
}

// Sum returns the count of the whole window.
func (c *Counter) Sum(now time.Time) uint64 {
	var sum uint64
	for _, count := range c.History(now) {
		sum += count
	}
	return sum
}
