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
	// The flights' lock guards these. ticket stands among the callers for a wait that needs none.
	callers  []*Caller
	ticket   *Caller
	stopping bool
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
	offered  bool
	Err      error
}

func differentRequest() *Failure {
	return &Failure{Reason: wire.InvalidRequest, Detail: "its idempotency key was already used for a different request"}
}

// Join adds a caller to its key's call. If there is none yet, it returns a new Call
// too, which must be run in the background under that context, and end with Finish.
// The context has the values of ctx, and ends when the last caller has left.
func (k *Keys) Join(ctx context.Context, intent *Intent) (*Caller, *Call, context.Context, *Failure) {
	if k.flights.isInLine(intent.Key.ID) {
		k.catchUp(ctx, intent)
	}
	f := k.flights.lockLive(intent.Key.ID)
	defer k.flights.mu.Unlock()
	if f != nil && f.request != intent.Key.Label {
		return nil, nil, nil, differentRequest()
	}
	var call *Call
	if f == nil {
		ctx, call = k.launchLocked(ctx, intent)
		f = call.flight
	}
	caller := &Caller{keys: k, flight: f, intent: intent}
	f.setCallers(append(f.callers, caller))
	return caller, call, ctx, nil
}

// Resume is Join for a ticket from [Keys.Tickets]. The Call is nil if the key has one here already.
func (k *Keys) Resume(ctx context.Context, intent *Intent, ticket *Ticket) (*Call, context.Context) {
	f := k.flights.lockLive(intent.Key.ID)
	defer k.flights.mu.Unlock()
	if f != nil {
		return nil, nil
	}
	ctx, call := k.launchLocked(ctx, intent)
	call.ticket = ticket
	call.flight.setTicket(ticket, k.config.CallTimeout)
	return call, ctx
}

func (k *Keys) launchLocked(ctx context.Context, intent *Intent) (context.Context, *Call) {
	f := &flight{request: intent.Key.Label, changed: make(chan struct{}, 1), inLine: make(chan struct{}), done: make(chan struct{})}
	f.terms.Store(&intent.Terms)
	ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	k.flights.byKey[intent.Key.ID] = f
	call := k.Begin(intent)
	call.flight = f
	return ctx, call
}

// lockLive takes the lock, and returns the key's flight unless there is none or it is being cancelled.
func (fs *flights) lockLive(key agones.KeyID) *flight {
	for {
		fs.mu.Lock()
		if fs.byKey == nil {
			fs.byKey = map[agones.KeyID]*flight{}
		}
		f := fs.byKey[key]
		if f == nil || !f.stopping {
			return f
		}
		fs.mu.Unlock()
		<-f.done // soon, as it has been cancelled
	}
}

// awaitStopped waits for the end of the key's flight, if that is being cancelled.
func (fs *flights) awaitStopped(ctx context.Context, key agones.KeyID) {
	fs.mu.Lock()
	f := fs.byKey[key]
	isStopping := f != nil && f.stopping
	fs.mu.Unlock()
	if !isStopping {
		return
	}
	select {
	case <-f.done:
	case <-ctx.Done():
	}
}

func (fs *flights) has(key agones.KeyID) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byKey[key] != nil
}

func (fs *flights) isInLine(key agones.KeyID) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byKey[key] != nil && fs.byKey[key].isInLine()
}

// stop cancels a flight that has callers. Those who come later wait for its end, and start another.
func (fs *flights) stop(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.stopping = true
	f.cancel()
}

func (fs *flights) setTicket(f *flight, ticket *Ticket, lastTurn time.Duration) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.setTicket(ticket, lastTurn)
}

// setTicket adds or removes the caller that stands for a ticket. lastTurn is how long after its wait a turn may still last.
func (f *flight) setTicket(ticket *Ticket, lastTurn time.Duration) {
	callers := slices.DeleteFunc(f.callers, func(caller *Caller) bool { return caller == f.ticket })
	f.ticket = nil
	if ticket != nil {
		f.ticket = &Caller{intent: &Intent{Terms: Terms{WaitUntil: ticket.Until, Deadline: ticket.Until.Add(lastTurn)}}}
		callers = append(callers, f.ticket)
	}
	f.setCallers(callers)
}

func (f *flight) isInLine() bool {
	select {
	case <-f.inLine:
		return true
	default:
		return false
	}
}

func (f *flight) setCallers(callers []*Caller) {
	f.callers = callers
	if len(callers) == 0 {
		f.stopping = true
		f.cancel()
		return
	}
	terms := Terms{AtMostOnce: f.terms.Load().AtMostOnce}
	for _, caller := range callers {
		terms.Deadline = later(terms.Deadline, caller.intent.Terms.Deadline)
		terms.WaitUntil = later(terms.WaitUntil, caller.intent.Terms.WaitUntil)
		terms.AtMostOnce = terms.AtMostOnce || caller.intent.Terms.AtMostOnce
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

// Finish hands the result of a keyed call to its callers. It reports whether a ticket is among them.
func (c *Call) Finish(err error) (hasTicket bool) {
	fs := &c.keys.flights
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byKey, c.intent.Key.ID)
	c.flight.result = Result{Given: c.given, Replayed: c.replayed, offered: c.offered, Err: err}
	c.flight.cancel()
	close(c.flight.done)
	return c.flight.ticket != nil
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
