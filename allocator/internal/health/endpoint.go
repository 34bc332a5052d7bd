package health

import (
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

var (
	failureRule = rule{strikes: 2, firstPause: time.Second, maxPause: 4 * time.Second}
	slowRule    = rule{strikes: 3, firstPause: time.Second, maxPause: 4 * time.Second}
)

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
	slowness breaker
	stall    stall
	latency  latency
	// answeredSince is when the newest call began that has been answered.
	answeredSince time.Time
	// recoveredAt is when it last stopped Failing.
	recoveredAt time.Time
}

// NewEndpoint returns the health of one of the cluster's endpoints. prober is
// nil for a backend that has none. changed is called with the cause when the
// endpoint starts Failing, and with nil when it stops.
func (c *Cluster) NewEndpoint(prober Prober, changed func(cause error)) *Endpoint {
	return &Endpoint{cluster: c, prober: prober, changed: changed}
}

// Down reports whether the endpoint is known not to connect.
func (e *Endpoint) Down() bool { return e.prober != nil && e.prober.Down() }

// State is what the status shows of an endpoint.
type State struct {
	// Ejected means Down or Failing.
	Ejected bool
	Slow    bool
	// Ramp is the part of its traffic that it takes, which is 1 unless it is RampingUp.
	Ramp float64
}

// State returns the endpoint's state, and uses up no trial.
func (e *Endpoint) State() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	return State{Ejected: e.failures.open || e.Down(), Slow: e.isSlowLocked(), Ramp: e.rampLocked(time.Now())}
}

// Admit returns why a call should ask the other endpoints first, if it should.
// Calls with the same seed fare alike in a ramp.
func (e *Endpoint) Admit(req Request, seed uint64) Reason {
	if e.Down() {
		return Down
	}
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !e.failures.admit(failureRule, now):
		return Failing
	case e.failures.open: // this call is the trial
		return Admitted
	case fraction(seed) >= e.rampLocked(now):
		return RampingUp
	case !e.cluster.admit(req, now):
		return Full
	case e.isSlowLocked() && !e.slowness.admit(slowRule, now):
		return Slow
	default:
		return Admitted
	}
}

// Begin counts a call as waiting for the endpoint, from that time until Observe.
func (e *Endpoint) Begin(began time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beginWaitLocked(began)
}

// Observation is how an attempt ended.
type Observation struct {
	Outcome outcome.Outcome
	Err     error
	// Began is when the attempt did, and Took how long its answer took.
	Began time.Time
	Took  time.Duration
	// Hung is set if it got no answer in its time, whatever a lookup then found.
	Hung bool
	// CallerLeft is set if the caller's context has ended.
	CallerLeft bool
	// FailedBefore is set if this call has failed here before, so that the fault may be its own.
	FailedBefore bool
}

func (o Observation) wasAnswered() bool {
	return !o.Hung && o.Outcome != outcome.NotSent && o.Outcome != outcome.Refused && o.Outcome != outcome.Unknown
}

// Observe applies the end of an attempt to the endpoint.
func (e *Endpoint) Observe(o Observation) {
	now := time.Now()
	e.mu.Lock()
	e.endWaitLocked(o)
	var opened, closed bool
	switch e.gradeLocked(o) {
	case good:
		closed = e.observeAnswerLocked(o, now)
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

func (e *Endpoint) observeAnswerLocked(o Observation, now time.Time) (recovered bool) {
	if o.Began.After(e.answeredSince) {
		e.answeredSince = o.Began
	}
	// A recovery's time is that of lookups, and an invalid request waits for no batch.
	if o.Outcome != outcome.Recovered && o.Outcome != outcome.Invalid {
		e.latency.add(o.Took, now)
		e.observeSlownessLocked(o.Took, now)
	}
	recovered = e.failures.reset()
	if recovered {
		e.recoveredAt = now
	}
	return recovered
}

// grade is what an attempt says of its endpoint.
type grade int

const (
	ungraded grade = iota
	good
	suspect // bad if it repeats
	bad
)

func (e *Endpoint) gradeLocked(o Observation) grade {
	switch {
	case o.wasAnswered():
		return good
	case e.Down(): // its prober will bring it back without a trial
		return ungraded
	case o.Began.Before(e.answeredSince): // old news: a later call has been answered
		return ungraded
	case o.FailedBefore, o.CallerLeft && o.Took < abandonedAfter:
		return ungraded
	case o.Hung, o.Outcome == outcome.Unknown:
		return suspect
	case o.Outcome == outcome.NotSent && e.prober != nil: // the prober sees nothing wrong, so the call was at fault
		return ungraded
	default:
		return bad
	}
}
