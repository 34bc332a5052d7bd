package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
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

// runLoad returns once that many requests have been sent and have ended.
func (s *soak) runLoad(ctx context.Context, callers int, requests int64) *load {
	l := s.startLoad(ctx, callers)
	rig.Await(ctx, time.Hour, func() bool { return l.sent.Load() >= requests })
	l.stop()
	return l
}

func (s *soak) startLoad(ctx context.Context, callers int) *load {
	l := new(load)
	for i := range callers {
		l.callers.Go(func() {
			for !l.stopping.Load() && ctx.Err() == nil {
				l.call(ctx, s.clients[i%len(s.clients)], s.clusters.ledger)
			}
		})
	}
	return l
}

func (l *load) call(ctx context.Context, client allocationpb.AllocationServiceClient, ledger *ledger) {
	number := l.sent.Add(1)
	if number%2 == 0 {
		ctx = allocator.OutgoingContext(ctx, allocator.IdempotencyKey(rand.Text()))
	}
	began := time.Now()
	server, err := client.Allocate(ctx, &allocationpb.AllocationRequest{})
	took := time.Since(began)
	refused := wire.ReasonOf(status.Convert(err)) == wire.Overloaded
	if err == nil {
		ledger.recordGiven(server.GetGameServerName())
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

// stop waits for the calls in flight.
func (l *load) stop() {
	l.stopping.Store(true)
	l.callers.Wait()
	slices.Sort(l.served)
	slices.Sort(l.refused)
}

func (l *load) unserved() int { return len(l.failures) + len(l.refused) }

func (l *load) checkAllServed(phase string) error {
	if l.unserved() == 0 {
		return nil
	}
	examples := l.failures[:min(len(l.failures), 3)]
	return errors.Join(fmt.Errorf("%s: %d requests failed", phase, l.unserved()), errors.Join(examples...))
}

func percentile(sorted []time.Duration, p int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)-1)*p/100].Round(100 * time.Microsecond)
}
