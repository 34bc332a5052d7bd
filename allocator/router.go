package allocator

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/capacity"
	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/scaler"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Router allocates game servers across clusters. It is safe for concurrent
// use, and a program needs only one.
type Router struct {
	config config
	id     string      // this router in the via header
	via    metadata.MD // that header for a request that starts here

	routes    *routes.Follower
	store     *storelink.Link
	agones    *agones.Backend
	keys      *keys.Keys
	queue     *queue.Queue
	capacity  *capacity.Tracker
	demand    *demand.Ledger
	scaler    *scaler.Scaler
	telemetry *telemetry.Telemetry
	scalerHandle

	stopSharing func()
	// resuming is the goroutine that takes in other routers' tickets.
	resuming sync.WaitGroup

	budget        retryBudget
	unknownLabels unknownLabels

	gate    sync.RWMutex // orders the start of a call against Close
	calls   sync.WaitGroup
	closed  chan struct{}
	closing sync.Once
}

// scalerHandle is how package autoscale reaches the scaler, which is no part of the Router's API.
type scalerHandle = scaler.Handle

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
	r := &Router{config: config, id: rand.Text()[:10], closed: make(chan struct{})}
	r.via = metadata.Pairs(wire.ViaHeader, r.id)
	if err := r.start(ctx, policies, credentials); err != nil {
		return nil, fmt.Errorf("allocator: %w", err)
	}
	return r, nil
}

func (r *Router) start(ctx context.Context, policies policy.Source, credentials mtls.Source) (err error) {
	config := &r.config
	r.telemetry, err = telemetry.New(config.tracers, config.meters)
	if err != nil {
		return err
	}
	r.routes, err = routes.Follow(ctx, routes.Config{
		Policies:  policies,
		Secrets:   credentials,
		Namespace: config.namespace,
		Local:     config.local,
		Pool:      config.pool,
		Logger:    config.logger,
		Settings:  config.settings(),
		Telemetry: r.telemetry,
	})
	if err != nil {
		return err
	}
	r.queue = queue.New(config.maxWaiters)
	background := r.lookupContext(context.Background())
	r.capacity = capacity.Track(background, r.routes, r.queue)
	r.store = storelink.New(config.store, config.logger)
	r.demand = demand.New(r.id, r.routes, r.store)
	r.scaler = scaler.New(r.demand, r.store, r.routes)
	r.scalerHandle = r.scaler.Handle()
	r.agones = agones.New(r.store, config.logger)
	r.keys = keys.New(keys.Config{
		Owner:          r.id,
		Store:          r.store,
		Lifetime:       config.keyLifetime,
		AttemptTimeout: config.attemptTimeout,
		CallTimeout:    config.totalTimeout,
		SearchWindow:   config.searchWindow,
		SearchLimit:    config.searchLimit,
		Routes:         r.routes,
		Agones:         r.agones,
		Background:     background,
		Stopping:       r.closed,
		Logger:         config.logger,
		Telemetry:      r.telemetry,
		OnOrphan:       config.onOrphan,
	})
	r.stopSharing = r.queue.Share(r.store, r.id)
	r.resuming.Go(r.resumeTickets)
	err = r.telemetry.PublishGauges(func() telemetry.State { return gaugeState(r.Status()) })
	if err != nil {
		_ = r.Close()
	}
	return err
}

// Close refuses new calls and waits for those in flight, since cutting one off
// could leak its server. Calls that wait for capacity end at once, with
// [ErrClosed]. Tickets and open searches are left in the store for another
// router; without one, tickets end and searches are reported. It may be called more than once.
func (r *Router) Close() (err error) {
	r.closing.Do(func() {
		r.gate.Lock()
		close(r.closed)
		r.gate.Unlock()
		r.resuming.Wait()
		r.calls.Wait()
		r.stopSharing()
		r.keys.Close()
		r.agones.Close()
		r.scaler.Close()
		r.demand.Close()
		r.capacity.Close()
		r.routes.Close()
		err = r.telemetry.Close()
	})
	return err
}

// enter counts a call in, unless the router is closed.
func (r *Router) enter() bool {
	r.gate.RLock()
	defer r.gate.RUnlock()
	select {
	case <-r.closed:
		return false
	default:
		r.calls.Add(1)
		return true
	}
}
