package allocator

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/transport"
)

// An endpoint that connects but fails allocations stays out for a span that
// doubles each time it fails its trial. The cap is what bounds traffic's return.
const (
	strikesToEject = 2
	firstEjection  = time.Second
	maxEjection    = 4 * time.Second
)

// endpoint is one allocator as one policy sees it. Policies share connections
// but not this, as an allocator may permit one namespace and refuse another.
type endpoint struct {
	// source is the reply's source: host:port, or "local".
	source string
	// link is nil for a local allocator that the embedder supplies as client.
	link   *link
	client allocationpb.AllocationServiceClient

	strikes atomic.Int32
	mu      sync.Mutex
	span    time.Duration
	trialAt time.Time
}

// call sends req once, and reports whether it may have arrived.
func (e *endpoint) call(ctx context.Context, patience time.Duration, req *allocationpb.AllocationRequest, opts []grpc.CallOption) (reply *allocationpb.AllocationResponse, sent bool, err error) {
	if e.link == nil {
		return e.callClient(ctx, req, opts)
	}
	reply = new(allocationpb.AllocationResponse)
	if err = e.link.Call(ctx, patience, allocationpb.AllocateMethod, req, reply, opts...); err != nil {
		failure, ok := errors.AsType[*transport.Error](err)
		return nil, !ok || failure.Sent, err
	}
	return reply, true, nil
}

func (e *endpoint) callClient(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) (reply *allocationpb.AllocationResponse, sent bool, err error) {
	var remote peer.Peer
	reply, err = e.client.Allocate(ctx, req, append(slices.Clip(opts), grpc.Peer(&remote), grpc.WaitForReady(false))...)
	switch {
	case err != nil:
		return nil, remote.Addr != nil || status.Code(err) != codes.Unavailable, err
	case reply == nil:
		return nil, true, errors.New("the local allocator returned neither a reply nor an error")
	default:
		return reply, true, nil
	}
}

// down reports whether the endpoint cannot be connected to.
func (e *endpoint) down() bool { return e.link != nil && e.link.Down() }

func (e *endpoint) ejected() bool { return e.down() || e.strikes.Load() >= strikesToEject }

// admit reports whether a call should try the endpoint in its turn. No health
// check can tell whether allocations work again, so now and then one call does.
func (e *endpoint) admit() bool {
	if e.down() {
		return false
	}
	if e.strikes.Load() < strikesToEject {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	if now.Before(e.trialAt) {
		return false
	}
	e.span = min(2*e.span, maxEjection)
	e.trialAt = now.Add(e.span)
	return true
}

// judgeEndpoint applies an attempt's outcome to the health of its endpoint.
func (r *Router) judgeEndpoint(at stop, attempt *Attempt) {
	verdict := rules[attempt.Outcome].health
	if attempt.Outcome == OutcomeRecovered && attempt.Duration >= r.config.attemptTimeout {
		verdict = suspect // it hung, whoever answered the lookup
	}
	switch e := at.endpoint; {
	case verdict == good && e.strikes.Load() > 0:
		if e.strikes.Swap(0) >= strikesToEject {
			r.config.logger.Info("endpoint allocates again", "cluster", attempt.Cluster, "policy", attempt.Policy, "endpoint", e.source)
		}
	case verdict == suspect || verdict == bad:
		r.strike(at, verdict, attempt.Err)
	}
}

func (r *Router) strike(at stop, verdict health, cause error) {
	e := at.endpoint
	if e.down() {
		return // the pool has ejected it, and will bring it back without a trial
	}
	e.mu.Lock()
	before := e.strikes.Load()
	ejects := before < strikesToEject && (verdict == bad || before+1 == strikesToEject)
	if ejects {
		e.span, e.trialAt = firstEjection, time.Now().Add(firstEjection)
		e.strikes.Store(strikesToEject)
	} else if before < strikesToEject {
		e.strikes.Add(1)
	}
	e.mu.Unlock()
	if ejects {
		r.telemetry.countEjection(at.route)
		r.config.logger.Warn("endpoint ejected: it fails allocations", "cluster", at.route.policy.Cluster(), "policy", at.route.policy.Name, "error", cause)
	}
}
