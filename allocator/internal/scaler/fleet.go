package scaler

import (
	"maps"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/demand"
)

const (
	// defaultInterval is Agones', and stands in until a Fleet's own has been measured.
	defaultInterval = 30 * time.Second
	// minInterval tells a sync from a retry. Agones' shortest interval is a second.
	minInterval = 500 * time.Millisecond
	// settleTime is well beyond the lag of a Fleet's counts, so a count that holds for that long can be believed.
	settleTime = 10 * time.Second
	// templateMemory is how long a Fleet with no servers is taken to have the same counters and lists as before.
	templateMemory = 5 * time.Minute
)

// ID names a Fleet.
type ID struct {
	demand.Place
	Name string `json:"name"`
}

// Question is one call of a FleetAutoscaler. No number in it is negative.
type Question struct {
	ID
	// Labels are the Fleet's own. Agones does not send its template's.
	Labels map[string]string `json:"labels,omitempty"`
	Counts Counts            `json:"counts"`
	// Buffer is the fewest spare servers to keep, and Max the most servers in all.
	Buffer int `json:"buffer"`
	Max    int `json:"max"`
}

// Counts is a Fleet's status.
type Counts struct {
	Replicas  int `json:"replicas"`
	Ready     int `json:"ready"`
	Reserved  int `json:"reserved"`
	Allocated int `json:"allocated"`
	// Allocations is how many servers have ever become Allocated.
	Allocations int64                 `json:"allocations"`
	Tallies     map[demand.Tally]Sums `json:"tallies,omitempty"`
}

// Sums adds up a counter or a list over all of a Fleet's servers, and over the Allocated ones.
type Sums struct {
	Count             int64 `json:"count"`
	Capacity          int64 `json:"capacity"`
	AllocatedCount    int64 `json:"allocatedCount"`
	AllocatedCapacity int64 `json:"allocatedCapacity"`
}

func (c *Counts) inUse() int { return c.Allocated + c.Reserved }

func (c *Counts) booted() int { return c.inUse() + c.Ready }

func (s Sums) freeOnAllocated() int64 { return max(s.AllocatedCapacity-s.AllocatedCount, 0) }

func (s Sums) freeOnOthers() int64 {
	return max(max(s.Capacity-s.AllocatedCapacity, 0)-max(s.Count-s.AllocatedCount, 0), 0)
}

// Fleet is all that is remembered of one Fleet: its last question, what the
// questions so far have shown, and the answer. It does not change once it is shared.
type Fleet struct {
	Question
	// AskedAt is the time of the question, and Interval the usual time between two, or 0.
	AskedAt  time.Time     `json:"askedAt"`
	Interval time.Duration `json:"interval"`
	// Samples reach back just past settleTime, oldest first.
	Samples  []sample `json:"samples"`
	Pipeline pipeline `json:"pipeline"`
	// Template is how much a new server has free of each counter and list, as seen at TemplateAt. It is nil if that is not known.
	Template   map[demand.Tally]int64 `json:"template"`
	TemplateAt time.Time              `json:"templateAt"`
	// Unmatched has the wants that its Ready servers did not serve, by ID, and when that was last seen.
	Unmatched map[uint64]time.Time `json:"unmatched,omitempty"`

	// Rate is the matches a second that it expects, as of AskedAt.
	Rate float64 `json:"rate"`

	Decision Decision `json:"decision"`
	// ShrinkAt is when it may next give up servers that it does not need.
	ShrinkAt time.Time `json:"shrinkAt"`
}

type sample struct {
	At    time.Time `json:"at"`
	Ready int       `json:"ready"`
	// Free is the room on Allocated servers.
	Free map[demand.Tally]int64 `json:"free,omitempty"`
}

// observe returns the Fleet after a question, with the answer that is in force. last may be nil.
func observe(last *Fleet, q Question, now time.Time) *Fleet {
	f := &Fleet{Unmatched: map[uint64]time.Time{}}
	if last != nil {
		*f = *last
		f.Unmatched = map[uint64]time.Time{}
		maps.Copy(f.Unmatched, last.Unmatched)
		f.measureInterval(now.Sub(last.AskedAt))
		f.Rate = last.fadedRate(now)
	}
	if last != nil && last.isLive(now) {
		f.Pipeline = last.Pipeline.after(&last.Counts, &q.Counts, last.Decision.Replicas, now, f.interval())
	} else { // something else has scaled it meanwhile
		f.Samples = nil
		f.Pipeline = inherit(f.Pipeline.Lead, q.Counts.Replicas-q.Counts.booted(), now)
		f.Decision = Decision{Replicas: q.Counts.Replicas, InUse: q.Counts.inUse()}
		f.ShrinkAt = now.Add(f.holdTime())
	}
	f.Question = q
	f.AskedAt = now
	f.addSample()
	f.learnTemplate()
	return f
}

// measureInterval moves by steps, so that neither an outage nor a retry counts for much.
func (f *Fleet) measureInterval(gap time.Duration) {
	switch {
	case gap < minInterval:
	case f.Interval == 0:
		f.Interval = gap
	default:
		f.Interval = min(max(gap, f.Interval/2), 2*f.Interval)
	}
}

func (f *Fleet) interval() time.Duration {
	if f.Interval == 0 {
		return defaultInterval
	}
	return f.Interval
}

// isLive reports whether the Fleet's FleetAutoscaler still asks.
func (f *Fleet) isLive(now time.Time) bool { return now.Sub(f.AskedAt) <= 2*f.interval()+settleTime }

// isDelivering reports whether the servers that the Fleet was asked for become Ready in time.
func (f *Fleet) isDelivering() bool { return !f.Pipeline.isOverdue(f.AskedAt, f.interval()) }

func (f *Fleet) addSample() {
	samples := f.Samples
	for len(samples) > 1 && f.AskedAt.Sub(samples[1].At) >= settleTime {
		samples = samples[1:]
	}
	if n := len(samples); n > 1 && f.AskedAt.Sub(samples[n-2].At) < minInterval { // a flood of questions must not grow the record
		samples = samples[:n-1]
	}
	latest := sample{At: f.AskedAt, Ready: f.Counts.Ready, Free: map[demand.Tally]int64{}}
	for tally, sums := range f.Counts.Tallies {
		latest.Free[tally] = sums.freeOnAllocated()
	}
	f.Samples = append(slices.Clip(samples), latest)
}

// hasIdleServers reports whether the Fleet has had a Ready server throughout settleTime.
func (f *Fleet) hasIdleServers() bool {
	hadNone := func(s sample) bool { return s.Ready == 0 }
	return f.AskedAt.Sub(f.Samples[0].At) >= settleTime && !slices.ContainsFunc(f.Samples, hadNone)
}

// newRoom is the room on Allocated servers that has only just come free. Older
// room is of no use to a match that still waits, or the match would have taken it.
func (f *Fleet) newRoom(tally demand.Tally) int64 {
	free := f.Counts.Tallies[tally].freeOnAllocated()
	least := free
	for _, s := range f.Samples {
		least = min(least, s.Free[tally])
	}
	return free - least
}

// learnTemplate reads the servers that are not Allocated, which include those that are still starting.
func (f *Fleet) learnTemplate() {
	counts := &f.Counts
	others := int64(counts.Replicas - counts.Allocated)
	switch {
	case counts.Replicas == 0:
		if f.AskedAt.Sub(f.TemplateAt) > templateMemory {
			f.Template = nil
		}
		return
	case others > 0 || f.Template == nil:
		f.Template = map[demand.Tally]int64{}
		for tally, sums := range counts.Tallies {
			f.Template[tally] = sums.Capacity / int64(counts.Replicas)
			if others > 0 {
				f.Template[tally] = sums.freeOnOthers() / others
			}
		}
	}
	f.TemplateAt = f.AskedAt
}
