package allocator

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// Router allocates game servers across clusters. It is safe for concurrent
// use, and a program needs only one.
type Router struct {
	config    config
	id        string      // this router in the via header
	via       metadata.MD // that header for a request that starts here
	snapshot  atomic.Pointer[snapshot]
	pool      *transport.Pool
	telemetry *telemetry
	budget    retryBudget
	fullness  *fullness
	keys      *keys
	orphans   *orphanSearch

	gate     sync.RWMutex // orders the start of a call against Close
	calls    sync.WaitGroup
	lifetime context.Context
	stop     context.CancelFunc
	watchers sync.WaitGroup
	closing  sync.Once
}

// New returns a Router once it has its first policies and credentials, which
// ctx bounds the wait for. From then on it follows their changes until Close.
// It does not wait for any cluster.
//
// credentials may be nil if no policy needs a Secret. A bad policy among good
// ones is not an error: it is logged, and listed in [Status].
func New(ctx context.Context, policies policy.Source, credentials mtls.Source, opts ...Option) (*Router, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("allocator: %w", err)
	}
	r := &Router{config: config, id: rand.Text()[:10], pool: transport.NewPool(config.pool), fullness: newFullness(), keys: newKeys()}
	r.via = metadata.Pairs(wire.ViaHeader, r.id)
	r.lifetime, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.snapshot.Store(&snapshot{})
	r.orphans = newOrphanSearch(r)
	if r.telemetry, err = newTelemetry(r); err == nil {
		err = r.follow(ctx, policies, credentials)
	}
	if err != nil {
		_ = r.Close()
		return nil, fmt.Errorf("allocator: %w", err)
	}
	return r, nil
}

// Close refuses new calls and waits for those in flight, since cutting one off
// could leak its server. It then reports the orphan searches that are still
// open, and closes every connection. It may be called more than once.
func (r *Router) Close() (err error) {
	r.closing.Do(func() {
		r.gate.Lock()
		r.stop()
		r.gate.Unlock()
		r.calls.Wait()
		r.orphans.running.Wait()
		r.watchers.Wait()
		r.pool.Close()
		err = r.telemetry.close()
	})
	return err
}

// enter counts a call in, unless the router is closed.
func (r *Router) enter() bool {
	r.gate.RLock()
	defer r.gate.RUnlock()
	if r.lifetime.Err() != nil {
		return false
	}
	r.calls.Add(1)
	return true
}
