package cli

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/examples/internal/storeflags"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// routed makes calls through a Router of its own.
type routed struct {
	router     *allocator.Router
	closeStore func()
	orphanWait time.Duration

	mu      sync.Mutex
	orphans []orphan
}

type routedConfig struct {
	store               storeflags.Flags
	timeout, orphanWait time.Duration
}

func newRouted(ctx context.Context, policies policy.Source, secrets mtls.Source, config routedConfig, out *output) (*routed, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	options, closeStore, err := config.store.Open(ctx)
	if err != nil {
		return nil, err
	}
	r := &routed{closeStore: closeStore, orphanWait: config.orphanWait}
	options = append(options,
		allocator.WithTimeouts(0, config.timeout),
		allocator.WithOrphanHandler(r.noteOrphan),
		allocator.WithLogger(slog.New(slog.DiscardHandler))) // the attempts say the same
	router, err := allocator.New(ctx, policies, secrets, options...)
	if err != nil {
		closeStore()
		return nil, err
	}
	r.router = router
	for _, problem := range r.router.Status().Problems {
		out.note("warning: %s", problem)
	}
	return r, nil
}

func (r *routed) noteOrphan(o allocator.Orphan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.orphans = append(r.orphans, orphan{o.State, o.Reason, o.Cluster, o.Namespace, o.Attempt, o.Server.GetGameServerName()})
}

func (r *routed) allocate(ctx, interrupted context.Context, req *allocationpb.AllocationRequest, options wire.Options) *allocation {
	var report allocator.Report
	options.StopWaiting = interrupted.Done()
	server, err := r.router.Allocate(ctx, req, asCallOption(options), allocator.ReportTo(&report))
	a := &allocation{Result: endAllocated, Cluster: report.Cluster, Server: (*gameServer)(server), Waited: report.Waited}
	a.Replayed, a.Unconfirmed = report.Replayed, report.Unconfirmed
	if failure, ok := errors.AsType[*allocator.Error](err); ok {
		a.Result = endingOfError(err)
		a.Place = placeOf(err)
		a.Error, a.Fix = failure.Error(), failure.Fix()
		a.noFleet = failure.Reason() == string(wire.NoFleet)
	}
	for _, made := range report.Attempts {
		try := attempt{Cluster: made.Cluster, Policy: made.Policy, Endpoint: made.Endpoint, Outcome: made.Outcome, Duration: made.Duration}
		if made.Err != nil && made.Outcome != allocator.OutcomeNoCapacity {
			try.Fault = faultOf(made.Err)
		}
		a.Attempts = append(a.Attempts, try)
	}
	for _, passed := range report.PassedOver {
		a.PassedOver = append(a.PassedOver, passedOver(passed))
	}
	return a
}

func (r *routed) find(ctx context.Context, namespace, key string) *keyResult {
	found, err := r.router.Find(ctx, namespace, key)
	if err != nil {
		return &keyResult{Result: endingOfError(err), Place: placeOf(err), Error: err.Error()}
	}
	return &keyResult{
		Result:          endFound,
		Cluster:         found.Cluster,
		TargetNamespace: found.TargetNamespace,
		Server:          (*gameServer)(found.Server),
		Unconfirmed:     found.Unconfirmed,
	}
}

func (r *routed) release(ctx context.Context, namespace, key string) *keyResult {
	if err := r.router.Release(ctx, allocator.ByKey(namespace, key)); err != nil {
		return &keyResult{Result: endingOfError(err), Error: err.Error()}
	}
	return &keyResult{Result: endReleased}
}

func (r *routed) close(ctx context.Context) []orphan {
	ctx, cancel := context.WithTimeout(ctx, r.orphanWait)
	defer cancel()
	for r.router.Status().OrphanSearches > 0 && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	_ = r.router.Close() // it reports the searches that are still open
	r.closeStore()
	return r.orphans
}
