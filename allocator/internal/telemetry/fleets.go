package telemetry

import (
	"maps"
	"slices"
	"sync"
)

const (
	// maxFleets is how many fleets get series of their own. Callers choose the names.
	maxFleets = 256
	// otherFleet stands for all the rest. It cannot be a fleet's name.
	otherFleet = "(other)"
)

type fleet struct{ namespace, name string }

// fleets is the fleets that have series of their own: the first that were seen.
type fleets struct {
	mu    sync.Mutex
	known map[fleet]bool
}

// bound returns f, or the fleet that stands for the rest.
func (fs *fleets) bound(f fleet) fleet {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.known == nil {
		fs.known = map[fleet]bool{}
	}
	if !fs.known[f] && len(fs.known) >= maxFleets {
		f.name = otherFleet
	}
	fs.known[f] = true
	return f
}

func (fs *fleets) all() []fleet {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Keys(fs.known))
}

// queueSeries has a zero for each fleet that nobody waits for any more, which an autoscaler needs to see.
func (t *Telemetry) queueSeries(queues []Queue) map[fleet]Queue {
	series := map[fleet]Queue{}
	for _, f := range t.fleets.all() {
		series[f] = Queue{}
	}
	for _, queue := range queues {
		f := t.fleets.bound(fleet{queue.Namespace, queue.Fleet})
		sum := series[f]
		series[f] = Queue{Waiters: sum.Waiters + queue.Waiters, Oldest: max(sum.Oldest, queue.Oldest)}
	}
	return series
}
