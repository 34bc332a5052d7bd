package scaler

import (
	"math"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/demand"
)

const (
	// Arrivals are read over this many windows, each about a sixth of the lead time. So a burst
	// of one lead time leaves the first or the last empty, and a stream is known soon after that.
	windows = 8
	// steadiness is how far the rate may be above that of the first or the last window.
	steadiness = 3
	// rateHalfLife is in lead times.
	rateHalfLife = 8
	// deepestLull is how far an earlier rate may be above the present one. Past that, demand has fallen.
	deepestLull = 2
	// margin is in standard deviations of the number of arrivals, which come at random. It covers the error of the rate too.
	margin = 2.5
)

// steadyRate returns the matches a second that have kept coming, and over how many
// seconds it saw that. A burst that is over before its servers can be ready leaves one end of the
// span empty, and so starts no servers for matches that will not come. A slow
// stream does that too, so the windows are widened twice.
func steadyRate(arrivals map[int]int, lead time.Duration) (rate float64, span int) {
	width := min(max(int(lead.Seconds()+2)/6, 1), demand.HistorySeconds/windows)
	span = windows * width
	for range 3 {
		var counts [windows]int
		for age, count := range arrivals {
			if i := age / width; i >= 0 && i < windows {
				counts[i] += count
			}
		}
		total := 0
		for _, count := range counts[:windows-1] { // the stream may have begun within the oldest
			total += count
		}
		steady := min(float64(total)/(windows-1), float64(steadiness*min(counts[0], counts[windows-1]))) / float64(width)
		if steady > rate {
			rate, span = steady, windows*width
		}
		width *= 4
	}
	return rate, span
}

// fadedRate is what is left of the Fleet's rate by now. A stream has lulls by chance, and
// a buffer that followed them down would be too small for what comes after.
func (f *Fleet) fadedRate(now time.Time) float64 {
	return f.Rate * math.Exp2(-max(now.Sub(f.AskedAt).Seconds(), 0)/(rateHalfLife*f.lead().Seconds()))
}

// expectedMatches is how many may arrive before a server that is asked for at the next question is Ready.
func (f *Fleet) expectedMatches(rate float64) float64 {
	mean := rate * (f.lead() + f.interval()/2).Seconds()
	return mean + margin*math.Sqrt(mean)
}

// lead is how long a server takes to become Ready. Until that has been measured, it is how long the first ones have taken so far.
func (f *Fleet) lead() time.Duration {
	p := &f.Pipeline
	switch {
	case p.Lead > 0:
		return p.Lead
	case len(p.Batches) > 0:
		return min(max(f.AskedAt.Sub(p.Batches[0].At), settleTime), firstPatience)
	default:
		return settleTime
	}
}

func arrivalsWithin(group *demand.Group, span int) (n int) {
	for age, count := range group.Arrivals {
		if age < span {
			n += count
		}
	}
	return n
}
