package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	// maxSilence is how long calls wait without a byte from the peer before a
	// health check tells slow from dead. A healthy allocator takes up to 0.5 s.
	maxSilence   = 600 * time.Millisecond
	checkTimeout = time.Second
	// checkInterval finds a dead or draining peer before a caller does.
	checkInterval = 5 * time.Second
)

// watch follows one connection until it is no longer needed, then closes it.
func (e *Endpoint) watch(c *conn) {
	defer c.close()
	for checked := now(); c.unused.Err() == nil; {
		wait := maxSilence
		// A caller that gave up unanswered counts too, or short deadlines would hide a dead peer.
		if asked, heard := c.askedAt.get(), c.socket.heardAt.get(); c.busy() || asked > max(heard, checked) {
			wait -= now() - max(asked, heard, checked)
		}
		if wait <= 0 || now()-checked >= checkInterval {
			e.check(c)
			checked = now()
			continue
		}
		ctx, cancel := context.WithTimeout(c.unused, wait)
		ended := c.channel.WaitForStateChange(ctx, connectivity.Ready)
		cancel()
		if ended {
			// After a GOAWAY the calls in flight still get their replies.
			e.drop(c)
			<-c.unused.Done()
		}
	}
}

func (e *Endpoint) check(c *conn) {
	began := now()
	ctx, cancel := context.WithTimeout(c.unused, checkTimeout)
	sent, err := c.checkHealth(ctx)
	cancel()
	quiet := func() bool { return c.socket.heardAt.get() <= began }
	switch {
	case status.Code(err) == codes.DeadlineExceeded && quiet() && (sent || !e.reachable(c) && quiet()):
		c.silent.Store(true)
		e.dropAllWith(c, &Error{Stage: StageCall, Address: c.socket.target.Address, Err: errSilent, Fix: fixSilence})
		c.socket.cut()
	case errors.Is(err, errDraining) && !c.draining:
		e.drop(c)
	}
}

// reachable asks on a new connection, for when the calls on c hold every stream
// that the server allows and the health check could not get out.
func (e *Endpoint) reachable(c *conn) bool {
	ctx, cancel := context.WithTimeout(c.unused, checkTimeout)
	defer cancel()
	cert, err := Check(ctx, c.socket.target, e.pool.dialOptions...)
	failure, failed := errors.AsType[*Error](err)
	// A handshake is answer enough: a far peer may have no time for more.
	return !failed || cert != nil || failure.Stage != StageConnect
}

var epoch = time.Now()

// now is a monotonic time that fits in an atomic.
func now() time.Duration { return time.Since(epoch) }

// moment is a value of now that goroutines share.
type moment struct{ nanoseconds atomic.Int64 }

func (m *moment) mark()              { m.nanoseconds.Store(int64(now())) }
func (m *moment) get() time.Duration { return time.Duration(m.nanoseconds.Load()) }
