package transport

import (
	"context"
	"errors"
	"slices"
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
	for checked := uptime(); c.unused.Err() == nil; {
		e.replaceIfHung(c)
		wait := maxSilence
		// A caller that gave up unanswered counts too, or short deadlines would hide a dead peer.
		if asked, heard := c.askedAt.get(), c.socket.heardAt.get(); c.busy() || asked > max(heard, checked) {
			wait -= uptime() - max(asked, heard, checked)
		}
		if wait <= 0 || uptime()-checked >= checkInterval {
			e.check(c)
			checked = uptime()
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

// replaceIfHung has c replaced if its peer has stopped answering calls. The calls
// in flight on it go on waiting.
func (e *Endpoint) replaceIfHung(c *conn) {
	live := *e.live.Load()
	if c.hung.Load() || !slices.Contains(live, c) {
		return
	}
	hung := e.picker.giveUpOn(c, live)
	if hung {
		c.hung.Store(true)
		e.wake()
	}
}

func (e *Endpoint) check(c *conn) {
	began := uptime()
	ctx, cancel := context.WithTimeout(c.unused, checkTimeout)
	sent, err := c.checkHealth(ctx)
	cancel()
	quiet := func() bool { return c.socket.heardAt.get() <= began }
	switch {
	case status.Code(err) == codes.DeadlineExceeded && quiet() && (sent || !e.reachable(c) && quiet()):
		c.silent.Store(true)
		e.dropAllWith(c, silenceError(c.socket.target.Address, false))
		c.socket.close()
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
