package allocator

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	maxKeys     = 10_000
	keyLifetime = 10 * time.Minute
)

// flight is the one allocation that all concurrent calls with a key wait for.
type flight struct {
	label   string
	waiters int // 0 once all have left, and it is being cancelled
	cancel  context.CancelFunc
	done    chan struct{}
	result  result
	grant   *grant
	terms   atomic.Pointer[terms]
}

// grant is the server that a key was given.
type grant struct {
	label   string
	server  string
	reply   []byte // encoded, which is a fraction of the size
	report  Report
	expires time.Time
	// inherited is set if the call found the server by its key, and so took over
	// the count of one earlier attempt. That attempt's search clears it.
	inherited atomic.Bool
}

// keys makes calls with one idempotency key share one allocation.
type keys struct {
	mu      sync.Mutex
	flights map[[sha256.Size]byte]*flight
	// A short index, because a map whose entries keep changing settles at four times its size.
	grants *simplelru.LRU[uint64, *grant]
}

func newKeys() *keys {
	grants, _ := simplelru.NewLRU[uint64, *grant](maxKeys, nil) // fails only for a size below 1
	return &keys{flights: map[[sha256.Size]byte]*flight{}, grants: grants}
}

func (k *keys) allocate(ctx context.Context, c *call) result {
	var err error
	if c.key, err = newKey(c); err != nil {
		return result{failure: &failure{reason: wire.InvalidRequest, detail: err.Error()}}
	}
	c.seed = c.key.short() // so that every router tries the same cluster first
	for ended(ctx) == nil {
		k.mu.Lock()
		given, f := k.grantLocked(c.key), k.flights[c.key.id]
		switch {
		case given != nil && given.label != c.key.label, f != nil && f.waiters > 0 && f.label != c.key.label:
			k.mu.Unlock()
			return result{failure: &failure{reason: wire.InvalidRequest, detail: "its idempotency key was already used for a different request"}}
		case given != nil:
			k.mu.Unlock()
			return given.replay()
		case f != nil && f.waiters == 0:
			k.mu.Unlock()
			<-f.done // at once, as it has been cancelled
			continue
		}
		first := f == nil
		if first {
			f = k.launchLocked(ctx, c)
		}
		f.waiters++
		f.terms.Store(new(f.terms.Load().with(c.terms())))
		k.mu.Unlock()
		return k.await(ctx, f, first)
	}
	return result{failure: verdict(nil, ended(ctx))}
}

// launchLocked runs the allocation apart from its first caller, who may leave.
func (k *keys) launchLocked(ctx context.Context, first *call) *flight {
	c := *first
	c.req, c.grpcOptions, c.attempts = proto.CloneOf(first.req), first.detachedOptions(), c.firstAttempt[:0]
	c.query.Selector = c.req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels()
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{label: c.key.label, cancel: cancel, done: make(chan struct{})}
	f.terms.Store(new(c.terms()))
	k.flights[c.key.id], c.flight = f, f
	c.router.calls.Go(func() {
		defer cancel()
		if f.result = c.route(ctx); f.result.reply != nil {
			f.grant = newGrant(c.key, f.result)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		if delete(k.flights, c.key.id); f.grant != nil {
			k.grants.Add(c.key.short(), f.grant)
		}
		close(f.done)
	})
	return f
}

func (k *keys) await(ctx context.Context, f *flight, first bool) result {
	var left error
	select {
	case <-f.done:
	case <-ctx.Done():
		left = ctx.Err()
		k.mu.Lock()
		f.waiters--
		last := f.waiters == 0
		k.mu.Unlock()
		if !last {
			return result{failure: &failure{reason: wire.OutcomeUnknown, ended: left, detail: "other calls with the key are still waiting for it"}}
		}
		// The last to leave takes the result, so that a server cannot slip through unseen.
		f.cancel()
		<-f.done
	}
	switch {
	case f.grant != nil && !first:
		return f.grant.replay()
	case f.grant == nil && left != nil:
		return result{failure: verdict(f.result.report.Attempts, left), report: f.result.report}
	default:
		return f.result
	}
}

func newGrant(k key, served result) *grant {
	encoded, _ := proto.Marshal(served.reply) // it has just been decoded
	g := &grant{label: k.label, server: strings.Clone(served.reply.GetGameServerName()), reply: encoded, report: served.report, expires: time.Now().Add(keyLifetime)}
	last := served.report.Attempts[len(served.report.Attempts)-1]
	g.inherited.Store(last.Outcome == OutcomeRecovered && last.Err == nil)
	g.report.Attempts, g.report.Replayed = nil, true
	return g
}

func (g *grant) replay() result {
	reply := new(allocationpb.AllocationResponse)
	if err := proto.Unmarshal(g.reply, reply); err != nil {
		return result{failure: &failure{reason: wire.OutcomeUnknown, detail: "the remembered reply: " + err.Error()}}
	}
	return result{reply: reply, report: g.report}
}

func (k *keys) grantLocked(key key) *grant {
	if g, ok := k.grants.Get(key.short()); ok && time.Now().Before(g.expires) {
		return g
	}
	return nil
}

// recall returns what key was given, if anything, and whether a call with it is under way.
func (k *keys) recall(key key) (given *grant, pending bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.grantLocked(key), k.flights[key.id] != nil
}
