package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// refusedPause is how long a caller backs off after a refusal for overload.
	refusedPause = 250 * time.Millisecond
	// One call in repeatEvery is sent again, with its key, through another server.
	repeatEvery = 32
)

// load is callers that each send one request after another.
type load struct {
	soak     *soak
	traffic  traffic
	sent     atomic.Int64
	stopping atomic.Bool
	callers  sync.WaitGroup

	mu       sync.Mutex
	served   []time.Duration
	refused  []time.Duration
	failures []error // other than those refusals
	// cutOff counts the requests that died with their server, and were sent again.
	cutOff int
	// disagreed counts the repeats that got another game server.
	repeated, disagreed int
}

type traffic struct {
	callers int
	// to picks a server. Its next turn picks another, if there is one.
	to func(turn int) *process
	// One call in keyEvery has a key.
	keyEvery int64
}

// toSurvivor is the usual traffic, to that server alone.
func (s *soak) toSurvivor() traffic {
	return traffic{callers: s.callers, to: s.onlySurvivor, keyEvery: 2}
}

// runLoad returns once that many requests have been sent and have ended.
func (s *soak) runLoad(ctx context.Context, traffic traffic, requests int64) *load {
	l := s.startLoad(ctx, traffic)
	rig.Await(ctx, time.Hour, func() bool { return l.sent.Load() >= requests })
	l.stop()
	return l
}

func (s *soak) startLoad(ctx context.Context, traffic traffic) *load {
	l := &load{soak: s, traffic: traffic}
	for caller := range traffic.callers {
		l.callers.Go(func() {
			for !l.stopping.Load() && ctx.Err() == nil {
				l.startMatch(ctx, caller)
			}
		})
	}
	return l
}

// call is a request that its labels name, so that each game server can be traced to one.
type call struct {
	number int64
	kind   callKind
	caller int
}

type callKind string

const (
	plainCall callKind = "plain"
	keyedCall callKind = "keyed"
	// heldCall has no key, and the cluster keeps back its reply for as long as the server lives.
	heldCall callKind = "held"
)

func (l *load) newCall(kind callKind) call { return call{number: l.soak.calls.Add(1), kind: kind} }

func (c call) name() string { return strconv.FormatInt(c.number, 10) }

// startMatch gets one game server, from another server if the first is killed meanwhile.
func (l *load) startMatch(ctx context.Context, caller int) {
	c := l.newCall(plainCall)
	c.caller = caller
	if c.number%l.traffic.keyEvery == 0 {
		c.kind = keyedCall
	}
	server, cutOff := l.send(ctx, l.traffic.to(caller), c)
	if cutOff {
		server, _ = l.send(ctx, l.soak.survivor(), c)
		l.soak.clusters.ledger.keepMatch(server)
	}
	if server != "" && c.kind == keyedCall && c.number%repeatEvery == 0 {
		l.repeat(ctx, l.traffic.to(caller+1), c, server)
	}
}

func (c call) sendTo(ctx context.Context, p *process) (server string, err error) {
	if c.kind == keyedCall {
		ctx = allocator.OutgoingContext(ctx, allocator.IdempotencyKey(c.name()))
	}
	labels := map[string]string{callLabel: c.name(), kindLabel: string(c.kind)}
	reply, err := p.client(c.caller).Allocate(ctx, &allocationpb.AllocationRequest{Metadata: &allocationpb.MetaPatch{Labels: labels}})
	return reply.GetGameServerName(), err
}

// send makes one request, and records how it ended.
func (l *load) send(ctx context.Context, p *process, c call) (server string, cutOff bool) {
	l.sent.Add(1)
	began := time.Now()
	server, err := c.sendTo(ctx, p)
	took := time.Since(began)
	refused := wire.ReasonOf(status.Convert(err)) == wire.Overloaded
	cutOff = err != nil && p.killed.Load()
	switch ledger := l.soak.clusters.ledger; {
	case err == nil:
		ledger.recordGiven(server)
	case cutOff:
		ledger.recordCutOff(c, p.mayHaveUnrecordedCalls())
	case refused:
		time.Sleep(refusedPause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.served = append(l.served, took)
	case cutOff:
		l.cutOff++
	case refused:
		l.refused = append(l.refused, took)
	default:
		l.failures = append(l.failures, err)
	}
	return server, cutOff
}

// repeat checks that a key still has its server. A repeat that is refused or cut off shows nothing.
func (l *load) repeat(ctx context.Context, p *process, c call, given string) {
	server, err := c.sendTo(ctx, p)
	if err == nil && server != given {
		l.soak.clusters.ledger.recordGiven(server)
	}
	if err != nil && p.killed.Load() {
		l.soak.clusters.ledger.recordCutOff(c, p.mayHaveUnrecordedCalls())
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil && server != given:
		l.disagreed++
	case err == nil:
		l.repeated++
	case wire.ReasonOf(status.Convert(err)) != wire.Overloaded:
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
