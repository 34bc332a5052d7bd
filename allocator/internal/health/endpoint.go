package health

import (
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

var failureRule = rule{strikes: 2, firstPause: time.Second, maxPause: 4 * time.Second}

// abandonedAfter is how long a caller must have waited for its leaving to count as a failure.
const abandonedAfter = time.Second

// Endpoint is the health of one allocator as one policy sees it. Policies share
// connections but not this, as an allocator may permit one namespace and refuse another.
type Endpoint struct {
	cluster *Cluster
	prober  Prober
	changed func(cause error)

	mu       sync.Mutex
	failures breaker
}

// NewEndpoint returns the health of one of the cluster's endpoints. prober is
// nil for a backend that has none. changed is called with the cause when the
// endpoint starts Failing, and with nil when it stops.
func (c *Cluster) NewEndpoint(prober Prober, changed func(cause error)) *Endpoint {
	return &Endpoint{cluster: c, prober: prober, changed: changed}
}

// Down reports whether the endpoint is known not to connect.
func (e *Endpoint) Down() bool { return e.prober != nil && e.prober.Down() }

// Ejected reports whether the endpoint is Down or Failing.
func (e *Endpoint) Ejected() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failures.open || e.Down()
}

// Admit returns why a call should ask the other endpoints first, if it should.
func (e *Endpoint) Admit() Reason {
	if e.Down() {
		return Down
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failures.open && !e.failures.admit(failureRule, time.Now()) {
		return Failing
	}
	return Admitted
}

// Observation is how an attempt ended.
type Observation struct {
	Request Request
	Outcome outcome.Outcome
	Err     error
	// Began is when the attempt did.
	Began time.Time
	// Hung is set if it got no answer in its time, whatever a lookup then found.
	Hung bool
	// CallerLeft is set if the caller's context has ended.
	CallerLeft bool
}

// Observe applies the end of an attempt to the endpoint and its cluster.
func (e *Endpoint) Observe(o Observation) {
	now := time.Now()
	e.cluster.observe(o, now)

	e.mu.Lock()
	var opened, closed bool
	switch e.grade(o, now) {
	case good:
		closed = e.failures.reset()
	case suspect:
		opened = e.failures.strike(failureRule, now)
	case bad:
		opened = e.failures.trip(failureRule, now)
	}
	e.mu.Unlock()

	if opened {
		e.changed(o.Err)
	} else if closed {
		e.changed(nil)
	}
}

// grade is what an attempt says of its endpoint.
type grade int

const (
	ungraded grade = iota
	good
	suspect // bad if it repeats
	bad
)

func (e *Endpoint) grade(o Observation, now time.Time) grade {
	failed := o.Hung || o.Outcome == outcome.NotSent || o.Outcome == outcome.Refused || o.Outcome == outcome.Unknown
	switch {
	case !failed:
		return good
	case e.Down(): // its prober will bring it back without a trial
		return ungraded
	case o.CallerLeft && now.Sub(o.Began) < abandonedAfter:
		return ungraded
	case o.Hung, o.Outcome == outcome.Unknown:
		return suspect
	case o.Outcome == outcome.NotSent && e.prober != nil: // the prober sees nothing wrong, so the call was at fault
		return ungraded
	default:
		return bad
	}
}
