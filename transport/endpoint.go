package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// failureShelfLife is how long a failed dial answers for the next one, so that
// a crowd of callers does not become a crowd of handshakes.
const failureShelfLife = 25 * time.Millisecond

// runLength is how many overlapping calls in a row take one connection, and so
// share its writes. Calls that do not overlap take the connections in turn.
const runLength = 16

// ErrClosed is the cause of a call to an endpoint or a pool that was closed.
var ErrClosed = errors.New("the endpoint was closed")

// Endpoint is a few connections to one address, kept open in the background.
// It is safe for concurrent use.
type Endpoint struct {
	pool    *Pool
	changed func(error)
	nudged  chan struct{}

	// A call reads these without the lock.
	live atomic.Pointer[[]*conn]
	down atomic.Bool
	turn atomic.Uint64

	mu       sync.Mutex
	target   Target
	closed   bool
	kept     bool          // the keeper is running
	dialling *conn         // the connection being opened
	dialled  chan struct{} // closed when the next dial ends; nil unless a caller waits for that
	waiting  int
	failure  *Error
	failedAt time.Time
}

// State is a snapshot of an Endpoint.
type State struct {
	Connections int
	// Err is why the last connection attempt failed, or nil. Older connections
	// may still be serving.
	Err error
	// ServerExpiry is when the server's certificate runs out, if one was seen.
	ServerExpiry time.Time
}

// State returns the endpoint's present state.
func (e *Endpoint) State() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	live := *e.live.Load()
	state := State{Connections: len(live)}
	if e.failure != nil {
		state.Err = e.failure
	}
	if len(live) > 0 {
		if cert := live[len(live)-1].socket.seen().serverCert; cert != nil {
			state.ServerExpiry = cert.NotAfter
		}
	}
	return state
}

// Down reports whether the endpoint is known to be unusable. It is probed in
// the background for as long as it is, and may be called all the same.
func (e *Endpoint) Down() bool { return e.down.Load() }

// Warm opens the endpoint's connections in the background, if the pool has room.
func (e *Endpoint) Warm() {
	if e.pool.open.Len() < e.pool.capacity {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.keepLocked()
	}
}

// Update changes the target. New connections open before the old ones close.
func (e *Endpoint) Update(target Target) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.target != target {
		e.target, e.failedAt = target, time.Time{}
		e.nudge()
	}
}

// Close closes the endpoint's connections as their calls finish.
func (e *Endpoint) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.pool.open.Remove(e)
	e.nudge()
}

// Call makes one unary call, and never sends it twice. If no connection is
// open, it waits for one for at most patience; 0 waits for the dial to end.
// The error is an [*Error].
func (e *Endpoint) Call(ctx context.Context, patience time.Duration, method string, req, reply any, opts ...grpc.CallOption) error {
	for spare := e.pool.connections; ; spare-- {
		c, failure := e.acquire(ctx, patience)
		if failure != nil {
			return failure
		}
		sent, err := c.invoke(ctx, method, req, reply, opts)
		if err == nil {
			c.release()
			return nil
		}
		ended := c.silent.Load() || !c.ready()
		c.release()
		if ended {
			e.drop(c)
		}
		switch address := c.socket.target.Address; {
		case c.silent.Load(): // even if unsent: the caller has waited enough
			return &Error{Stage: StageCall, Address: address, Sent: sent, Err: errSilent, Fix: fixSilence}
		case !sent && ended && spare > 0 && ctx.Err() == nil:
			continue
		case !sent && !ended:
			return &Error{Stage: StageCall, Address: address, Err: err, Fix: unsentFix(err)}
		default:
			return &Error{Stage: StageCall, Address: address, Sent: sent, Err: err, Fix: sentFix(err)}
		}
	}
}

func (e *Endpoint) acquire(ctx context.Context, patience time.Duration) (*conn, *Error) {
	if c := e.pick(); c != nil {
		e.pool.open.Get(e)
		return c, nil
	}
	var impatient <-chan time.Time
	if patience > 0 {
		timer := time.NewTimer(patience)
		defer timer.Stop()
		impatient = timer.C
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.awaitLocked(ctx, impatient)
}

func (e *Endpoint) pick() *conn {
	live := *e.live.Load()
	if len(live) == 0 {
		return nil
	}
	at := func(turn uint64) *conn { return live[turn/runLength%uint64(len(live))] }
	turn := e.turn.Add(1)
	if !at(turn - 1).busy() {
		turn = e.turn.Add((runLength - turn%runLength) % runLength)
	}
	for i := range uint64(len(live)) {
		if c := at(turn + i*runLength); c.acquire() {
			return c
		}
	}
	return nil
}

// awaitLocked has the keeper dial now, and waits for the result without the lock.
func (e *Endpoint) awaitLocked(ctx context.Context, impatient <-chan time.Time) (*conn, *Error) {
	// A waiter keeps the keeper going, even if the pool evicts the endpoint meanwhile.
	e.waiting++
	defer func() {
		if e.waiting--; !e.pool.open.Contains(e) {
			e.nudge()
		}
	}()
	for began := time.Now(); ; {
		if c := e.pick(); c != nil {
			return c, nil
		}
		if e.failure != nil && began.Sub(e.failedAt) < failureShelfLife {
			return nil, e.failure
		}
		if !e.keepLocked() {
			return nil, &Error{Stage: StageConnect, Address: e.target.Address, Err: ErrClosed}
		}
		if e.dialled == nil {
			e.dialled = make(chan struct{})
		}
		dialled, gaveUp := e.dialled, false
		e.nudge()
		e.mu.Unlock()
		select {
		case <-dialled:
		case <-impatient:
			gaveUp = true
		case <-ctx.Done():
		}
		e.mu.Lock()
		switch {
		case ctx.Err() != nil && e.failure != nil:
			return nil, e.failure
		case ctx.Err() != nil:
			return nil, &Error{Stage: StageConnect, Address: e.target.Address, Err: status.FromContextError(ctx.Err()).Err()}
		case gaveUp && len(*e.live.Load()) == 0:
			// Later callers need not wait. The dial goes on, and may yet clear this.
			var seen progress
			if e.dialling != nil {
				seen = e.dialling.socket.seen()
			}
			e.setFailureLocked(seen.timedOut(e.target.Address))
			return nil, e.failure
		}
	}
}
