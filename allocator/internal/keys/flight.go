package keys

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// leaveGrace lets a call that ends at a caller's own deadline say why.
	leaveGrace = time.Second
	// lastCallerPoll is how often the last caller, whose wait is over, checks whether another has come.
	lastCallerPoll = 100 * time.Millisecond
)

// Terms are what a caller asks of its call.
type Terms struct {
	Deadline   time.Time
	AtMostOnce bool
	// WaitUntil is how long to wait for capacity. It is zero for a call that does not.
	WaitUntil time.Time
}

// flights has the keyed calls that are under way in this router.
type flights struct {
	mu    sync.Mutex
	byKey map[agones.KeyID]*flight
}

// flight is one Call, and the callers who share it.
type flight struct {
	request string
	// callers is empty once all have left, and the call is being cancelled. The flights' lock guards it.
	callers []*Caller
	// terms suit all who are still there: the most patient, and the most careful.
	terms  atomic.Pointer[Terms]
	cancel context.CancelFunc
	// changed wakes the call when its terms change, or when it has lost the key.
	changed chan struct{}

	// inLine is closed once the key's call waits for capacity, here or in another router.
	inLine     chan struct{}
	enterLine  sync.Once
	waitingFor wire.Reason

	done   chan struct{}
	result Result
}

// Result is how a keyed call ended, for all its callers.
type Result struct {
	// Given is the key's server, if it has one.
	Given Found
	// Replayed is set if the key had it before this call.
	Replayed bool
	Err      error
}

// Caller is one of those who wait for a keyed call.
type Caller struct {
	flights *flights
	flight  *flight
	terms   Terms
}

func differentRequest() *Failure {
	return &Failure{Reason: wire.InvalidRequest, Detail: "its idempotency key was already used for a different request"}
}

// Join adds a caller to its key's call. If there is none yet, it returns a new Call
// too, which must be run in the background under that context, and end with Finish.
// The context has the values of ctx, and ends when the last caller has left.
func (k *Keys) Join(ctx context.Context, intent Intent) (*Caller, *Call, context.Context, *Failure) {
	fs := &k.flights
	f := fs.lockLive(intent.Key.ID)
	defer fs.mu.Unlock()
	if f != nil && f.request != intent.Key.Label {
		return nil, nil, nil, differentRequest()
	}
	var call *Call
	if f == nil {
		f = &flight{request: intent.Key.Label, changed: make(chan struct{}, 1), inLine: make(chan struct{}), done: make(chan struct{})}
		ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
		fs.byKey[intent.Key.ID] = f
		call = k.Begin(intent)
		call.flight = f
	}
	caller := &Caller{flights: fs, flight: f, terms: intent.Terms}
	f.setCallers(append(f.callers, caller))
	return caller, call, ctx, nil
}

// lockLive takes the lock, and returns the key's flight unless there is none or it is being cancelled.
func (fs *flights) lockLive(key agones.KeyID) *flight {
	for {
		fs.mu.Lock()
		if fs.byKey == nil {
			fs.byKey = map[agones.KeyID]*flight{}
		}
		f := fs.byKey[key]
		if f == nil || len(f.callers) > 0 {
			return f
		}
		fs.mu.Unlock()
		<-f.done // soon, as it has been cancelled
	}
}

func (fs *flights) has(key agones.KeyID) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byKey[key] != nil
}

func (f *flight) setCallers(callers []*Caller) {
	f.callers = callers
	if len(callers) == 0 {
		return
	}
	var terms Terms
	if old := f.terms.Load(); old != nil {
		terms.AtMostOnce = old.AtMostOnce
	}
	for _, caller := range callers {
		terms.Deadline = later(terms.Deadline, caller.terms.Deadline)
		terms.WaitUntil = later(terms.WaitUntil, caller.terms.WaitUntil)
		terms.AtMostOnce = terms.AtMostOnce || caller.terms.AtMostOnce
	}
	f.terms.Store(&terms)
	signal(f.changed)
}

func (f *flight) setInLine(reason wire.Reason) {
	f.enterLine.Do(func() {
		f.waitingFor = reason
		close(f.inLine)
	})
}

// Finish hands the result of a keyed call to its callers.
func (c *Call) Finish(err error) {
	fs := &c.keys.flights
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byKey, c.intent.Key.ID)
	c.flight.result = Result{Given: c.given, Replayed: c.replayed, Err: err}
	c.flight.cancel()
	close(c.flight.done)
}

// Wait returns the call's result. It fails if the caller's own wait or deadline
// ends while the call goes on for others. The last to leave cancels the call and
// takes its result, so that a server cannot slip through unseen.
func (c *Caller) Wait(ctx context.Context) (Result, *Failure) {
	f := c.flight
	deadline := time.NewTimer(time.Until(c.terms.Deadline) + leaveGrace)
	defer deadline.Stop()
	inLine := f.inLine
	var waitOver <-chan time.Time
	for {
		select {
		case <-f.done:
			return f.result, nil
		case <-inLine:
			inLine = nil
			waitOver = time.After(time.Until(c.terms.WaitUntil))
			continue
		case <-waitOver:
			if c.leaveOthers(false) {
				return Result{}, c.othersGoOn()
			}
			waitOver = time.After(lastCallerPoll) // the call has this caller's terms, and is about to end
			continue
		case <-ctx.Done():
		case <-deadline.C:
		}
		if c.leaveOthers(true) {
			return Result{}, c.othersGoOn()
		}
		f.cancel()
		<-f.done
		return f.result, nil
	}
}

// leaveOthers reports whether the call has other callers. It leaves if so, or if it must.
func (c *Caller) leaveOthers(must bool) (others bool) {
	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	f := c.flight
	others = len(f.callers) > 1
	if others || must {
		f.setCallers(slices.DeleteFunc(f.callers, func(other *Caller) bool { return other == c }))
	}
	return others
}

func (c *Caller) othersGoOn() *Failure {
	select {
	case <-c.flight.inLine:
		return stillWaiting(c.flight.waitingFor)
	default:
		return &Failure{Reason: wire.OutcomeUnknown, Detail: "other calls with the key are still waiting for it"}
	}
}

func stillWaiting(reason wire.Reason) *Failure {
	return &Failure{Reason: reason, Detail: "another call with the key is still waiting in line"}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
