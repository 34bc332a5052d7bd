package transport

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// dialSpacing keeps a peer that hangs up at once from being dialled in a tight loop.
const dialSpacing = 20 * time.Millisecond

// startDialLoopLocked makes sure that the dial loop runs, unless the endpoint is closed.
func (e *Endpoint) startDialLoopLocked() (running bool) {
	if e.closedLocked() {
		return false
	}
	e.pool.open.Add(e, struct{}{})
	if !e.loopRunning {
		e.loopRunning = e.pool.start(e.dialLoop)
	}
	return e.loopRunning
}

func (e *Endpoint) closedLocked() bool { return e.closed || e.pool.ctx.Err() != nil }

// wake has the dial loop look at the endpoint again.
func (e *Endpoint) wake() {
	select {
	case e.wakeups <- struct{}{}:
	default:
	}
}

// dialLoop is the one goroutine that dials for an endpoint: to fill it, to renew
// its connections, and to probe it while it is down.
func (e *Endpoint) dialLoop() {
	// The delay stays short however long the outage, so traffic returns promptly.
	retry := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	var notBefore time.Time
	for {
		wait, wanted := e.nextDial(notBefore)
		if !wanted {
			return
		}
		if wait > 0 {
			select {
			case <-time.After(wait):
			case <-e.wakeups:
			case <-e.pool.ctx.Done():
			}
			continue
		}
		opened := e.dial()
		if opened {
			retry.Reset()
			notBefore = time.Now().Add(dialSpacing)
		} else {
			notBefore = time.Now().Add(retry.NextBackOff())
		}
	}
}

// nextDial says how long until a dial is due, or winds the endpoint down if it
// is no longer wanted.
func (e *Endpoint) nextDial(notBefore time.Time) (wait time.Duration, wanted bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	live := *e.live.Load()
	evicted := e.waiters == 0 && !e.pool.open.Contains(e)
	switch {
	case evicted || e.closedLocked():
		e.retireLocked(func(*conn) bool { return true })
		e.loopRunning = false
		e.failure = nil
		e.down.Store(false) // nothing would probe it any more
		e.notifyWaitersLocked()
		return 0, false
	case e.dialled != nil:
		return 0, true
	case len(live) < e.pool.connections || slices.ContainsFunc(live, e.outdated):
		return time.Until(notBefore), true
	default:
		first := slices.MinFunc(live, func(a, b *conn) int { return a.expires.Compare(b.expires) })
		return time.Until(first.expires), true
	}
}

// outdated reports whether c is to be closed as soon as another can take its place.
func (e *Endpoint) outdated(c *conn) bool {
	expired := !time.Now().Before(c.expires)
	return expired || c.draining || c.hung.Load() || c.socket.target != e.target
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
	e.notifyWaitersLocked()
	return failure == nil
}

// adoptLocked puts c to work, in place of an outdated connection if there is
// one. A draining connection is kept only while there is no other.
func (e *Endpoint) adoptLocked(c *conn) (failure *Error) {
	e.pool.goroutines.Go(func() { e.watch(c) })
	live := *e.live.Load()
	if c.draining {
		failure = c.caveat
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
	if replaced >= 0 {
		e.retireLocked(func(old *conn) bool { return old == live[replaced] })
	}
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
	e.wake()
}

// dropSilent takes c out of use because its peer has been silent since then, and
// with it the others that were silent too: finding that out would cost a caller
// each. The endpoint is down if none is left.
func (e *Endpoint) dropSilent(c *conn, since time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !slices.Contains(*e.live.Load(), c) {
		return
	}
	e.retireLocked(func(old *conn) bool { return old == c || !old.heardSince(since) })
	e.setFailureLocked(silenceError(c.socket.target.Address, false))
	e.wake()
}

func (e *Endpoint) setFailureLocked(failure *Error) {
	live := *e.live.Load()
	unusable := len(live) == 0 || live[0].draining
	isDown := failure != nil && unusable
	wasDown := e.down.Swap(isDown)
	wasFailing := e.failure != nil
	e.failure = failure
	if e.changed == nil || e.closed {
		return
	}
	switch {
	case failure == nil && wasFailing:
		e.changed(nil)
	case failure != nil && (!wasFailing || wasDown != isDown):
		e.changed(failure)
	}
}

func (e *Endpoint) notifyWaitersLocked() {
	if e.dialled != nil {
		close(e.dialled)
		e.dialled = nil
	}
}
