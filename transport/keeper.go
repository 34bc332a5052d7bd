package transport

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// dialSpacing keeps a peer that hangs up at once from being dialled in a tight loop.
const dialSpacing = 20 * time.Millisecond

// keepLocked makes sure that the keeper runs, unless the endpoint is closed.
func (e *Endpoint) keepLocked() bool {
	if e.closed || e.pool.ctx.Err() != nil {
		return false
	}
	e.pool.open.Add(e, struct{}{})
	e.kept = e.kept || e.pool.start(e.keep)
	return e.kept
}

// nudge has the keeper look at the endpoint again.
func (e *Endpoint) nudge() {
	select {
	case e.nudged <- struct{}{}:
	default:
	}
}

// keep is the one goroutine that dials for an endpoint: to fill it, to renew
// its connections, and to probe it while it is down.
func (e *Endpoint) keep() {
	// The delay stays short however long the outage, so traffic returns promptly.
	probes := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	var notBefore time.Time
	for {
		wait, keep := e.nextDial(notBefore)
		switch {
		case !keep:
			return
		case wait > 0:
			select {
			case <-time.After(wait):
			case <-e.nudged:
			case <-e.pool.ctx.Done():
			}
		case e.dial():
			probes.Reset()
			notBefore = time.Now().Add(dialSpacing)
		default:
			notBefore = time.Now().Add(probes.NextBackOff())
		}
	}
}

// nextDial says how long until a dial is due, or winds the endpoint down if it
// is no longer wanted.
func (e *Endpoint) nextDial(notBefore time.Time) (wait time.Duration, keep bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	live := *e.live.Load()
	switch {
	case e.closed || e.pool.ctx.Err() != nil || e.waiting == 0 && !e.pool.open.Contains(e):
		e.retireLocked(func(*conn) bool { return true })
		e.kept, e.failure = false, nil
		e.down.Store(false) // nothing would probe it any more
		e.wakeWaitersLocked()
		return 0, false
	case e.dialled != nil:
		return 0, true
	case len(live) < e.pool.connections || slices.ContainsFunc(live, e.outdated):
		return time.Until(notBefore), true
	default:
		return time.Until(slices.MinFunc(live, func(a, b *conn) int { return a.expires.Compare(b.expires) }).expires), true
	}
}

func (e *Endpoint) outdated(c *conn) bool {
	return c.draining || c.socket.target != e.target || !time.Now().Before(c.expires)
}

// dial opens one connection and reports whether it is fit to serve.
func (e *Endpoint) dial() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	target := e.target
	c, failure := newConn(target, e.pool.dialOptions)
	if failure == nil {
		e.dialling = c
		e.mu.Unlock()
		failure = c.open(e.pool.ctx)
		e.mu.Lock()
		e.dialling = nil
	}
	switch {
	case failure == nil:
		failure = e.adoptLocked(c)
	case failure.Stage == StageServerCertificate:
		// Connections opened under trust that has since been withdrawn must not outlive it.
		e.retireLocked(func(old *conn) bool { return old.socket.target != target })
	}
	if e.pool.ctx.Err() == nil {
		e.failedAt = time.Now()
		e.setFailureLocked(failure)
	}
	e.wakeWaitersLocked()
	return failure == nil
}

// adoptLocked puts c to work, in place of an outdated connection if there is
// one. A draining connection is kept only while there is no other.
func (e *Endpoint) adoptLocked(c *conn) (failure *Error) {
	e.pool.goroutines.Go(func() { e.watch(c) })
	live := *e.live.Load()
	if c.draining {
		failure = drainingError(c.socket.target.Address)
		if len(live) > 0 {
			c.retire()
			return failure
		}
	}
	replaced := slices.IndexFunc(live, e.outdated)
	if replaced < 0 && len(live) >= e.pool.connections {
		replaced = 0
	}
	grown := append(slices.Clone(live), c)
	e.live.Store(&grown)
	e.retireLocked(func(old *conn) bool { return replaced >= 0 && old == live[replaced] })
	return failure
}

func (e *Endpoint) retireLocked(unwanted func(*conn) bool) {
	old := *e.live.Load()
	kept := slices.DeleteFunc(slices.Clone(old), unwanted)
	e.live.Store(&kept)
	for _, c := range old {
		if !slices.Contains(kept, c) {
			c.retire()
		}
	}
}

// drop takes c out of use and has it replaced.
func (e *Endpoint) drop(c *conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.retireLocked(func(old *conn) bool { return old == c })
	if e.pool.ctx.Err() == nil {
		e.setFailureLocked(e.failure) // c may have been all that kept a failing endpoint up
	}
	e.nudge()
}

// dropAllWith marks the endpoint down because c is dead. Its siblings took the
// same path, and finding that out would cost a caller each.
func (e *Endpoint) dropAllWith(c *conn, cause *Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Contains(*e.live.Load(), c) {
		e.retireLocked(func(*conn) bool { return true })
		e.setFailureLocked(cause)
		e.nudge()
	}
}

func (e *Endpoint) setFailureLocked(failure *Error) {
	live := *e.live.Load()
	wasDown := e.down.Swap(failure != nil && (len(live) == 0 || live[0].draining))
	wasFailing := e.failure != nil
	e.failure = failure
	switch {
	case e.changed == nil || e.closed:
	case failure == nil && wasFailing:
		e.changed(nil)
	case failure != nil && (!wasFailing || wasDown != e.down.Load()):
		e.changed(failure)
	}
}

func (e *Endpoint) wakeWaitersLocked() {
	if e.dialled != nil {
		close(e.dialled)
		e.dialled = nil
	}
}
