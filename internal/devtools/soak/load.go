package main

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// refusedPause is how long a caller backs off after a refusal for overload.
const refusedPause = 250 * time.Millisecond

// load is callers that each send one request after another, every second one with a key.
type load struct {
	sent     atomic.Int64
	stopping atomic.Bool
	callers  sync.WaitGroup

	mu       sync.Mutex
	served   []time.Duration
	refused  []time.Duration
	failures []error // other than those refusals
}

func (s *soak) startLoad(ctx context.Context, callers int) *load {
	l := new(load)
	for i := range callers {
		l.callers.Go(func() {
			for !l.stopping.Load() && ctx.Err() == nil {
				l.call(ctx, s.clients[i%len(s.clients)], s.world.books)
			}
		})
	}
	return l
}

func (l *load) call(ctx context.Context, client allocationpb.AllocationServiceClient, books *books) {
	if l.sent.Add(1)%2 == 0 {
		ctx = allocator.OutgoingContext(ctx, allocator.IdempotencyKey(rand.Text()))
	}
	began := time.Now()
	server, err := client.Allocate(ctx, &allocationpb.AllocationRequest{})
	took, refused := time.Since(began), wire.ReasonOf(status.Convert(err)) == wire.Overloaded
	if err == nil {
		books.give(server.GetGameServerName())
	} else if refused {
		time.Sleep(refusedPause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.served = append(l.served, took)
	case refused:
		l.refused = append(l.refused, took)
	default:
		l.failures = append(l.failures, err)
	}
}

// stopAfter lets the load reach a number of requests, and waits for those in flight.
func (l *load) stopAfter(ctx context.Context, requests int64) *load {
	await(ctx, time.Hour, func() bool { return l.sent.Load() >= requests })
	l.stopping.Store(true)
	l.callers.Wait()
	slices.Sort(l.served)
	slices.Sort(l.refused)
	return l
}

func percentile(sorted []time.Duration, p int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)-1)*p/100].Round(100 * time.Microsecond)
}

// await reports whether the condition came true in time.
func await(ctx context.Context, limit time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !condition() {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
