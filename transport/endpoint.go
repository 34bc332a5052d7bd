package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// failureTTL is how long a failed dial answers for the next one, so that
// a crowd of callers does not become a crowd of handshakes.
const failureTTL = 25 * time.Millisecond

// ErrClosed is the cause of a call to an endpoint or a pool that was closed.
var ErrClosed = errors.New("the endpoint was closed")

// Endpoint is a few connections to one address, kept open in the background.
// Calls stay on one of them while it keeps up. It is safe for concurrent use.
type Endpoint struct {
	pool    *Pool
	changed func(error)
	wakeups chan struct{} // for the dial loop
	picker  picker

	// A call reads these without the lock.
	live atomic.Pointer[[]*conn]
	down atomic.Bool

	mu          sync.Mutex
	target      Target
	closed      bool
	loopRunning bool
	dialling    *conn         // the connection being opened
	dialled     chan struct{} // closed when the next dial ends; nil unless a caller waits for that
	waiters     int
	failure     *Error
	failedAt    time.Time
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
		if cert := live[len(live)-1].socket.snapshot().serverCert; cert != nil {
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
		e.startDialLoopLocked()
	}
}

// Update changes the target. New connections open before the old ones close.
func (e *Endpoint) Update(target Target) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.target != target {
		e.target = target
		e.failedAt = time.Time{}
		e.wake()
	}
}

// Close closes the endpoint's connections as their calls finish.
func (e *Endpoint) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.pool.open.Remove(e)
	e.wake()
}

// Call makes one unary call, and never sends it twice. If no connection is
// open, it waits for one for at most connectTimeout; 0 waits for the dial to end.
// The error is an [*Error].
func (e *Endpoint) Call(ctx context.Context, connectTimeout time.Duration, method string, req, reply any, opts ...grpc.CallOption) error {
	for retries := e.pool.connections; ; retries-- {
		c, failure := e.acquire(ctx, connectTimeout)
		if failure != nil {
			return failure
		}
		began := time.Now()
		sent, err := c.invoke(ctx, method, req, reply, opts)
		e.picker.done(c, began, classifyResult(sent, err))
		if err == nil {
			c.release()
			return nil
		}

		silent := c.silent.Load()
		ended := silent || !c.ready()
		c.release()
		if ended || lostItsBackend(err) {
			e.drop(c)
		}
		address := c.socket.target.Address
		canRetry := !sent && ended && retries > 0 && ctx.Err() == nil
		switch {
		case silent: // even if unsent: the caller has waited enough
			return silenceError(address, sent)
		case canRetry:
			continue
		case !sent && !ended:
			return &Error{Stage: StageCall, Address: address, Err: err, Fix: unsentFix(err)}
		default:
			return &Error{Stage: StageCall, Address: address, Sent: sent, Err: err, Fix: sentFix(err)}
		}
	}
}

func classifyResult(sent bool, err error) result {
	switch {
	case err == nil:
		return answered
	case !sent:
		return abandoned
	case wire.Meaning(status.Convert(err)) != wire.OutcomeUnknown:
		return answered
	case status.Code(err) == codes.DeadlineExceeded, status.Code(err) == codes.Canceled:
		return abandoned
	default:
		return failed
	}
}

func (e *Endpoint) acquire(ctx context.Context, connectTimeout time.Duration) (*conn, *Error) {
	if c := e.pick(); c != nil {
		e.pool.open.Get(e)
		return c, nil
	}
	var timeout <-chan struct{}
	if connectTimeout > 0 {
		timer, cancel := withRunningTimeout(context.Background(), connectTimeout)
		defer cancel()
		timeout = timer.Done()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.awaitLocked(ctx, timeout)
}

// pick acquires a connection, or returns nil if none is open.
func (e *Endpoint) pick() *conn {
	// A connection leaves the list before it is retired, so a second look does not find it.
	for {
		live := *e.live.Load()
		if len(live) == 0 {
			return nil
		}
		if c := e.picker.pick(live); c != nil {
			return c
		}
	}
}

// awaitLocked has the dial loop dial now, and waits for the result without the lock.
func (e *Endpoint) awaitLocked(ctx context.Context, timeout <-chan struct{}) (*conn, *Error) {
	// A waiter keeps the dial loop going, even if the pool evicts the endpoint meanwhile.
	e.waiters++
	defer func() {
		e.waiters--
		if !e.pool.open.Contains(e) {
			e.wake()
		}
	}()
	began := time.Now()
	for {
		if c := e.pick(); c != nil {
			return c, nil
		}
		if e.failure != nil && began.Sub(e.failedAt) < failureTTL {
			return nil, e.failure
		}
		running := e.startDialLoopLocked()
		if !running {
			return nil, &Error{Stage: StageConnect, Address: e.target.Address, Err: ErrClosed}
		}
		timedOut := e.awaitDialLocked(ctx, timeout)
		switch {
		case ctx.Err() != nil && e.failure != nil:
			return nil, e.failure
		case ctx.Err() != nil:
			return nil, &Error{Stage: StageConnect, Address: e.target.Address, Err: status.FromContextError(ctx.Err()).Err()}
		case timedOut && len(*e.live.Load()) == 0:
			// Later callers need not wait. The dial goes on, and may yet clear this.
			var seen progress
			if e.dialling != nil {
				seen = e.dialling.socket.snapshot()
			}
			e.setFailureLocked(seen.timedOut(e.target.Address))
			return nil, e.failure
		}
	}
}

func (e *Endpoint) awaitDialLocked(ctx context.Context, timeout <-chan struct{}) (timedOut bool) {
	if e.dialled == nil {
		e.dialled = make(chan struct{})
	}
	dialled := e.dialled
	e.wake()
	e.mu.Unlock()
	defer e.mu.Lock()
	select {
	case <-timeout:
		return true
	case <-dialled:
	case <-ctx.Done():
	}
	return false
}
