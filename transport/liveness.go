package transport

import (
	"context"
	"errors"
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
	checked := time.Now()
	for c.unused.Err() == nil {
		wait := maxSilence
		if c.busy() {
			wait -= now() - time.Duration(c.socket.quietSince.Load())
		}
		if wait <= 0 || time.Since(checked) >= checkInterval {
			e.check(c)
			checked = time.Now()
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
	unanswered := status.Code(err) == codes.DeadlineExceeded && time.Duration(c.socket.quietSince.Swap(int64(now()))) <= began
	switch {
	case unanswered && (sent || !e.reachable(c)):
		c.silent.Store(true)
		e.dropAllWith(c, &Error{Stage: StageCall, Address: c.socket.target.Address, Err: errSilent, Fix: fixSilence})
		c.socket.cut()
	case errors.Is(err, errDraining) && !c.draining:
		e.drop(c)
	}
	c.socket.quietSince.Store(int64(now()))
}

// reachable asks on a new connection, for when the calls on c hold every stream
// that the server allows and the health check could not get out.
func (e *Endpoint) reachable(c *conn) bool {
	_, err := Check(c.unused, c.socket.target, e.pool.dialOptions...)
	failure, failed := errors.AsType[*Error](err)
	return !failed || failure.Stage != StageConnect
}
