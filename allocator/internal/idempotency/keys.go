// Package idempotency makes the calls that have one key share one allocation.
package idempotency

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/labels"
)

// The errors of [Keys.Do].
var (
	ErrDifferentRequest = errors.New("its idempotency key was already used for a different request")
	ErrOthersWaiting    = errors.New("other calls with the key are still waiting for it")
)

// leaveGrace lets work that ends at a caller's own deadline say why.
const leaveGrace = time.Second

// Keys holds this process's keys. T is what a call ends with, served or not.
type Keys[T any] struct {
	mu      sync.Mutex
	flights map[labels.KeyID]*flight[T]
	cache   *cache
	replays bool
}

// NewKeys returns Keys that remember an allocation for lifetime. Unless it
// replays, Do leaves it to the work to Recall one, as it must when another
// router may have released it.
func NewKeys[T any](lifetime time.Duration, replays bool) *Keys[T] {
	return &Keys[T]{flights: map[labels.KeyID]*flight[T]{}, cache: newCache(lifetime), replays: replays}
}

// Work allocates for all the callers of a key. Its context ends when the last
// has left, and limits always holds what suits them all. The Allocation is nil
// if there is none.
type Work[T any] func(ctx context.Context, limits *atomic.Pointer[Limits]) (T, *Allocation)

// Result is what one caller of a key gets.
type Result[T any] struct {
	// Replay is set if another call got the server, earlier or meanwhile.
	Replay *Allocation
	// Value is otherwise what the work ended with.
	Value T
}

// flight is the one allocation that all concurrent calls with a key wait for.
type flight[T any] struct {
	keyLabel string
	callers  int // 0 once all have left, and it is being cancelled
	limits   atomic.Pointer[Limits]
	cancel   context.CancelFunc

	done       chan struct{}
	value      T
	allocation *Allocation
}

// Do returns the key's allocation, or joins the work that is under way for it,
// or else runs the work that prepare returns. That work may outlive its first
// caller, but never its last.
func (k *Keys[T]) Do(ctx context.Context, key labels.Key, limits Limits, prepare func() Work[T]) (Result[T], error) {
	k.mu.Lock()
	f := k.flights[key.ID]
	for f != nil && f.callers == 0 {
		k.mu.Unlock()
		<-f.done // soon, as it has been cancelled
		k.mu.Lock()
		f = k.flights[key.ID]
	}
	var given *Allocation
	if k.replays {
		given = k.cache.get(key.ID)
	}
	switch {
	case given != nil && given.KeyLabel != key.Label, f != nil && f.keyLabel != key.Label:
		k.mu.Unlock()
		return Result[T]{}, ErrDifferentRequest
	case given != nil:
		k.mu.Unlock()
		return Result[T]{Replay: given}, nil
	case f != nil:
		f.callers++
		f.limits.Store(new(f.limits.Load().merge(limits)))
		k.mu.Unlock()
		return k.await(ctx, f, limits, false)
	}
	f = &flight[T]{keyLabel: key.Label, callers: 1, done: make(chan struct{})}
	f.limits.Store(&limits)
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f.cancel = cancel
	k.flights[key.ID] = f
	k.mu.Unlock()
	go k.run(detached, key.ID, f, prepare())
	return k.await(ctx, f, limits, true)
}

func (k *Keys[T]) run(ctx context.Context, key labels.KeyID, f *flight[T], work Work[T]) {
	defer f.cancel()
	growStack(0)
	f.value, f.allocation = work(ctx, &f.limits)
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.flights, key)
	if f.allocation != nil && !k.cache.has(key, f.allocation) {
		k.cache.add(key, *f.allocation)
	}
	close(f.done)
}

func (k *Keys[T]) await(ctx context.Context, f *flight[T], limits Limits, first bool) (Result[T], error) {
	// Another caller of the key may keep the work going for longer than this one would wait.
	if !f.endsBy(ctx, limits.Deadline.Add(leaveGrace)) {
		if !k.leave(f) {
			return Result[T]{}, ErrOthersWaiting
		}
		// The last to leave takes the result, so that a server cannot slip through unseen.
		f.cancel()
		<-f.done
	}
	if f.allocation != nil && !first {
		return Result[T]{Replay: f.allocation}, nil
	}
	return Result[T]{Value: f.value}, nil
}

// endsBy waits for the flight, and reports whether it ended before ctx and the deadline.
func (f *flight[T]) endsBy(ctx context.Context, deadline time.Time) bool {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-f.done:
		return true
	case <-ctx.Done():
		return false
	case <-timer.C:
		return false
	}
}

func (k *Keys[T]) leave(f *flight[T]) (last bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f.callers--
	return f.callers == 0
}

// Recall returns the key's allocation, if it is remembered.
func (k *Keys[T]) Recall(key labels.KeyID) *Allocation {
	k.mu.Lock()
	defer k.mu.Unlock()
	if given := k.cache.get(key); given != nil {
		return new(*given)
	}
	return nil
}

// Forget forgets the key's allocation, if it is that server.
func (k *Keys[T]) Forget(key labels.KeyID, server string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if given := k.cache.get(key); given != nil && given.Server == server {
		k.cache.remove(key)
	}
}

// InProgress reports whether a call with the key is under way.
func (k *Keys[T]) InProgress(key labels.KeyID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.flights[key] != nil
}

// AccountsFor reports whether the key's caller was given what a lost attempt
// took. If the attempt counted, it must have been given that very count, which
// it can have been only once.
func (k *Keys[T]) AccountsFor(key labels.KeyID, cluster, server string, counted bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	given := k.cache.get(key)
	if given == nil || given.Cluster != cluster || given.Server != server {
		return false
	}
	if !counted {
		return true
	}
	inherited := given.Inherited
	given.Inherited = false
	return inherited
}

// growStack makes a new goroutine's stack large enough for a gRPC call. That is
// cheap now, and costs a twentieth of the call once there are many frames to move.
//
//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	return frame[i]
}
