package scaler

import (
	"fmt"
	"math"
	"time"
)

const (
	// minHold is the least time for which a Fleet keeps servers that it does not need.
	minHold = time.Minute
	// shrinkEvery is how often it then gives up half of them.
	shrinkEvery = 15 * time.Second
)

// Decision is an answer and its parts. Unless the Fleet is at its max, Replicas is their sum.
type Decision struct {
	Replicas int `json:"replicas"`
	// InUse is the Allocated and Reserved servers, and Waiting those for matches that have none yet.
	InUse   int `json:"inUse"`
	Waiting int `json:"waiting"`
	Buffer  int `json:"buffer"`
	// Held is the servers that it has and does not need.
	Held    int      `json:"held"`
	Reasons []Reason `json:"reasons,omitempty"`
}

// Reason is something that shaped a decision. Code is a label of the metrics.
type Reason struct {
	Code string `json:"code"`
	Text string `json:"text"`
}

func (d *Decision) explain(code, format string, args ...any) {
	d.Reasons = append(d.Reasons, Reason{Code: code, Text: fmt.Sprintf(format, args...)})
}

// decide replaces the decision in force. incomplete is why some demand may be missing from s, or nil.
func (f *Fleet) decide(s *share, incomplete error) {
	d := Decision{InUse: f.Counts.inUse(), Waiting: wholeServers(s.waiting), Buffer: max(f.Buffer, wholeServers(s.expected))}
	if s.trial && d.Waiting+d.Buffer == 0 {
		d.Waiting = 1
		d.explain("trial", "one server is started to see whether it comes, and what it can serve")
	}
	needed := d.InUse + d.Waiting + d.Buffer
	f.explainNeed(&d, s, needed)
	f.hold(&d, min(needed, f.Max), incomplete)
	d.Replicas = min(needed+d.Held, f.Max)
	f.Decision = d
	f.Rate = s.rate
	f.Pipeline.expect(d.Replicas-f.Counts.booted(), f.AskedAt)
}

// wholeServers rounds up, but not for the error of adding fractions.
func wholeServers(servers float64) int { return int(math.Ceil(servers - 1e-6)) }

func (f *Fleet) explainNeed(d *Decision, s *share, needed int) {
	if s.matches >= 0.5 {
		d.explain("waiting", "%.0f matches have no server", s.matches)
	}
	switch {
	case d.Buffer > f.Buffer && s.rate > 0:
		d.explain("arrivals", "%.2g matches arrive each second, and a server takes %v", s.rate, f.lead().Round(time.Second))
	case d.Buffer > f.Buffer:
		d.explain("arrivals", "more matches arrive than a better Fleet can grow for")
	}
	if needed > f.Max || s.turnedAway {
		d.explain("at_max", "it needs more than its max of %d", f.Max)
	}
	if !f.isDelivering() {
		late := f.AskedAt.Sub(f.Pipeline.Batches[0].At).Round(time.Second)
		d.explain("not_delivering", "servers that were asked for %v ago are not Ready, so matches count elsewhere if they can", late)
	}
	if s.unmatched > 0 {
		d.explain("unmatched", "%.0f matches do not count, since its Ready servers did not serve their selectors", s.unmatched)
	}
}

// hold keeps the servers that are not needed for a while, and then lets them go by halves.
func (f *Fleet) hold(d *Decision, needed int, incomplete error) {
	now := f.AskedAt
	if incomplete != nil {
		d.Held = max(min(max(f.Decision.Replicas, f.Counts.Replicas), f.Max)-needed, 0)
		d.explain("incomplete", "it does not shrink while demand may be missing: %.200v", incomplete)
		f.ShrinkAt = now.Add(f.holdTime())
		return
	}
	d.Held = max(min(f.worthKeeping(), f.Max)-needed, 0)
	switch {
	case d.Held == 0:
		f.ShrinkAt = now.Add(f.holdTime())
	case now.Before(f.ShrinkAt):
		d.explain("holding", "it keeps %d servers in case demand returns, and shrinks in %v", d.Held, f.ShrinkAt.Sub(now).Round(time.Second))
	default:
		d.Held /= 2
		d.explain("shrinking", "demand has fallen")
		f.ShrinkAt = now.Add(shrinkEvery)
	}
}

// worthKeeping is the last answer, less the matches that have ended since: no
// server is started only to be held. One that is already Ready does stay.
func (f *Fleet) worthKeeping() int {
	last := &f.Decision
	ended := max(last.InUse-f.Counts.inUse(), 0)
	return max(last.Replicas-ended, min(last.Replicas, f.Counts.booted()))
}

// holdTime covers the time that the forecast takes to recover, after the routers have restarted.
func (f *Fleet) holdTime() time.Duration { return max(minHold, 3*f.Pipeline.Lead) }
