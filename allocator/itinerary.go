package allocator

import (
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/internal/order"
)

// maxPatience is the longest that a call waits for a connection at one stop.
const maxPatience = time.Second

// stop is one endpoint on a call's way.
type stop struct {
	route    *route
	endpoint *endpoint // nil if the route is unusable
	choice   int
	demoted  bool
	// patience is how long to wait for a connection. Giving up on that is safe.
	patience time.Duration
}

// itinerary yields the stops of one pass. Those that are expected to fail go to
// the end, and are never left out.
type itinerary struct {
	call    *call
	routes  []*route
	draw    order.Draw
	current stop        // the cluster being visited
	ahead   []*endpoint // its endpoints that are still to come
	// Stops put off because the cluster is full come before those that are down:
	// they answer sooner, and "full" is sometimes false.
	full, down []stop
}

func (c *call) itinerary(current *snapshot) itinerary {
	if c.options.LocalOnly {
		return itinerary{call: c, routes: []*route{current.local}, draw: onlyLocal.Draw(order.Query{}, 0)}
	}
	return itinerary{call: c, routes: current.routes, draw: current.table.Draw(c.query, c.seed)}
}

func (it *itinerary) next() (next stop, ok bool) {
	if next, ok = it.nextInOrder(); !ok {
		switch {
		case len(it.full) > 0:
			next, it.full = it.full[0], it.full[1:]
		case len(it.down) > 0:
			next, it.down = it.down[0], it.down[1:]
		default:
			return next, false
		}
		next.demoted = true
	}
	// Half of the time that is left stays for the clusters after this one.
	share := it.call.remaining(time.Now())
	if ok || len(it.full)+len(it.down) > 0 {
		share /= 2
	}
	next.patience = max(min(maxPatience, share), time.Millisecond)
	return next, true
}

func (it *itinerary) nextInOrder() (stop, bool) {
	for {
		for len(it.ahead) > 0 {
			next := it.current
			next.endpoint, it.ahead = it.ahead[0], it.ahead[1:]
			if next.endpoint.admit() {
				return next, true
			}
			it.down = append(it.down, next)
		}
		pick, ok := it.draw.Next()
		if !ok {
			return stop{}, false
		}
		route := it.routes[pick.Policy]
		it.current, it.ahead = stop{route: route, choice: pick.Choice}, route.endpoints
		if it.call.firstChoice == nil {
			it.call.firstChoice = route
		}
		if route.err != nil {
			return it.current, true
		}
		if it.call.router.fullness.putsOff(it.call, route) {
			it.putOffAsFull()
		}
	}
}

func (it *itinerary) putOffAsFull() {
	for _, endpoint := range it.ahead {
		next := it.current
		if next.endpoint = endpoint; endpoint.ejected() {
			it.down = append(it.down, next)
		} else {
			it.full = append(it.full, next)
		}
	}
	it.ahead = nil
}

// leave skips the other endpoints of a cluster that has given its answer.
func (it *itinerary) leave(answered stop) {
	same := func(s stop) bool { return s.route == answered.route }
	it.ahead, it.full, it.down = nil, slices.DeleteFunc(it.full, same), slices.DeleteFunc(it.down, same)
}

// comeBackTo gives a stop one more turn, at the end.
func (it *itinerary) comeBackTo(slow stop) {
	if !slow.demoted {
		it.down = append(it.down, slow)
	}
}
