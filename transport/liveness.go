package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	// maxSilence is how long calls wait without a byte from the peer before a
	// health check tells slow from dead.
	maxSilence   = batchTime
	checkTimeout = time.Second
	// checkInterval finds a dead or draining peer before a caller does.
	checkInterval = 5 * time.Second
)

// watch follows one connection until it is no longer needed, then closes it.
func (e *Endpoint) watch(c *conn) {
	defer c.close()
	checkedAt := uptime()
	for c.unused.Err() == nil {
		e.replaceIfHung(c)
		wait := maxSilence - c.silenceSince(checkedAt)
		if wait <= 0 || uptime()-checkedAt >= checkInterval {
			e.check(c)
			checkedAt = uptime()
			continue
		}
		e.waitOrDrop(c, wait)
	}
}

// silenceSince is how long calls have waited for a byte, counted from start at the earliest.
func (c *conn) silenceSince(start time.Duration) time.Duration {
	askedAt := c.askedAt.get()
	start = max(start, c.socket.heardAt.get())
	// A caller that gave up unanswered counts too, or short deadlines would hide a dead peer.
	if !c.busy() && askedAt <= start {
		return 0
	}
	return uptime() - max(start, askedAt)
}

// waitOrDrop lets time pass, and drops c as soon as it takes no more calls. After
// a GOAWAY the calls in flight still get their replies, so c is still watched.
func (e *Endpoint) waitOrDrop(c *conn, wait time.Duration) {
	ctx, cancel := context.WithTimeout(c.unused, wait)
	defer cancel()
	ended := c.channel.WaitForStateChange(ctx, connectivity.Ready)
	if ended {
		e.drop(c)
		<-ctx.Done()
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

// check takes c out of use if its peer is dead, is shutting down, or is a proxy
// that has lost its backend.
func (e *Endpoint) check(c *conn) {
	began := uptime()
	stop := e.checkOthersIfSilent(c, began)
	defer stop()

	var sent bool
	var err error
	if c.ready() {
		sent, err = c.checkHealthInTime()
	}
	silent := sent && status.Code(err) == codes.DeadlineExceeded && !c.heardSince(began)
	if !sent && !c.heardSince(began) {
		silent = c.ignoresPing()
	}

	beganToDrain := errors.Is(err, errDraining) && !c.draining
	switch {
	case silent:
		c.silent.Store(true)
		e.dropSilent(c, began)
		c.socket.close()
	case beganToDrain || lostItsBackend(err):
		e.drop(c)
	}
}

func (c *conn) checkHealthInTime() (sent bool, err error) {
	ctx, cancel := withRunningTimeout(c.unused, checkTimeout)
	defer cancel()
	return c.checkHealth(ctx)
}

// ignoresPing is the check for when no call can be started on c.
func (c *conn) ignoresPing() bool {
	began := uptime()
	ctx, cancel := withRunningTimeout(c.unused, checkTimeout)
	defer cancel()
	go c.socket.ping() // ends when the socket is closed, at the latest
	for !c.heardSince(began) {
		select {
		case <-time.After(timeoutStep):
		case <-ctx.Done():
			return c.unused.Err() == nil && !c.heardSince(began)
		}
	}
	return false
}

func (c *conn) heardSince(then time.Duration) bool { return c.socket.heardAt.get() >= then }

// checkOthersIfSilent gives the endpoint's other connections a reason to speak if
// c stays silent, so that dropSilent can tell one dead replica from a dead cluster.
func (e *Endpoint) checkOthersIfSilent(c *conn, began time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var checks sync.WaitGroup
	checks.Go(func() {
		select {
		case <-time.After(checkTimeout / 2):
		case <-ctx.Done():
			return
		}
		if c.heardSince(began) {
			return
		}
		for _, other := range *e.live.Load() {
			if !other.heardSince(began) && other != c {
				checks.Go(func() { _, _ = other.checkHealth(ctx) })
			}
		}
	})
	return func() {
		cancel()
		checks.Wait()
	}
}
