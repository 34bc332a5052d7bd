package simulation_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	routerCount = 3
	// attemptTimeout is the routers' default.
	attemptTimeout = 10 * time.Second
	// longestPause is well past a lease.
	longestPause = 18 * time.Second
)

var errKilled = status.Error(codes.Unavailable, "the router was killed")

// slot is a place in the deployment, which one process after another fills.
type slot struct {
	index   int
	options []allocator.Option
	current atomic.Pointer[process]
}

// process is one life of a router. Goroutines cannot be killed or frozen, so
// that is done to all that passes between the router and the rest of the world.
type process struct {
	*allocator.Router
	history   *history
	link      *storeLink // nil without a store
	killed    atomic.Bool
	stopped   atomic.Bool
	woken     atomic.Pointer[chan struct{}] // nil unless it is paused
	lastPause atomic.Pointer[period]
}

func (r *round) startRouters() {
	for i := range routerCount {
		s := &slot{index: i, options: []allocator.Option{
			allocator.WithOrphanSearch(searchWindow, 16<<r.random.IntN(6)),
			allocator.WithPoolSize(oneOf(r, 1, 2), 0),
			allocator.WithLogger(slog.New(slog.DiscardHandler)),
		}}
		r.slots = append(r.slots, s)
		s.current.Store(r.startProcess(s))
	}
}

func (r *round) startProcess(s *slot) *process {
	p := &process{history: r.history}
	options := []allocator.Option{
		allocator.WithDialOptions(r.network.DialOption(), grpc.WithChainUnaryInterceptor(p.intercept)),
		allocator.WithOrphanHandler(p.report),
	}
	if r.marksDatedNow {
		options = append(options, allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(dateMarksNow)))
	}
	if r.releasesTooMuch {
		options = append(options, allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(giveBackTheNeighbourToo)))
	}
	if r.takesShortcuts {
		options = append(options, allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(r.shortcuts.intercept)))
	}
	if r.store {
		p.link = r.shared.newLink(p, s.index)
		options = append(options, allocator.WithStore(p.link))
	}
	options = append(options, s.options...)
	options = append(options, r.options...)

	var policies []policy.Policy
	var fakes []*allocatortest.Cluster
	for _, c := range r.clusters {
		policies = append(policies, c.policy)
		fakes = append(fakes, c.Cluster)
	}
	router, err := allocator.New(r.t.Context(), policy.Static(policies...), allocatortest.Secrets(fakes...), options...)
	if err != nil {
		panic(err) // this need not be the test's goroutine
	}
	p.Router = router
	return p
}

func (r *round) openSearches() (open int) {
	for _, s := range r.slots {
		open += s.current.Load().Status().OrphanSearches
	}
	return open
}

func (r *round) closeRouters() {
	for _, s := range r.slots {
		s.current.Load().Close()
	}
}

func (r *round) planRouterFaults() {
	if !r.routerFaults {
		return
	}
	for _, s := range r.slots {
		pause := fault{"router paused", func(lasts time.Duration) { s.current.Load().pause(lasts) }}
		stop := momentary("router stopped", func() { r.replace(s, false) })
		kill := momentary("router killed", func() { r.replace(s, true) })
		r.planFaults(25*time.Second, longestPause, func() fault {
			if !r.store { // nothing is promised of a killed router
				return oneOf(r, pause, stop)
			}
			return oneOf(r, pause, stop, kill)
		})
	}
}

func (r *round) replace(s *slot, kill bool) {
	old := s.current.Swap(r.startProcess(s))
	old.killed.Store(kill)
	old.stopped.Store(true)
	old.Close()
	r.history.routerEnded()
}

func (p *process) pause(lasts time.Duration) {
	woken := make(chan struct{})
	p.woken.Store(&woken)
	p.lastPause.Store(&period{time.Now(), time.Now().Add(lasts)})
	time.Sleep(lasts)
	p.woken.Store(nil)
	close(woken)
}

// recordedSince is the earliest that the store can have recorded an attempt which is sent now.
// It is sent once the store's answer is back, and a pause holds that answer up.
func (p *process) recordedSince() time.Time {
	since := time.Now().Add(-maxStoreLatency)
	if pause := p.lastPause.Load(); pause != nil && !pause.ended.Before(since) {
		return pause.began.Add(-maxStoreLatency)
	}
	return since
}

// waitOutPause heeds no context, since a paused process cannot.
func (p *process) waitOutPause() (wasPaused bool) {
	woken := p.woken.Load()
	if woken != nil {
		<-*woken
	}
	return woken != nil
}

func (p *process) intercept(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if method == grpc_health_v1.Health_Check_FullMethodName {
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	p.waitOutPause()
	if p.killed.Load() {
		return errKilled
	}
	answered := func() {}
	if allocation, ok := req.(*allocationpb.AllocationRequest); ok {
		answered = p.history.sending(p, allocation)
	}
	err := invoke(ctx, method, req, reply, conn, opts...)
	answered()
	p.waitOutPause()
	if p.killed.Load() {
		return errKilled
	}
	return err
}

func (p *process) report(orphan allocator.Orphan) {
	if !p.killed.Load() {
		p.history.reported(orphan)
	}
}
