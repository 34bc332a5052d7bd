package cli

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// routed allocates through a Router of its own.
type routed struct {
	router     *allocator.Router
	orphanWait time.Duration

	mu      sync.Mutex
	orphans []orphan
}

func newRouted(
	ctx context.Context, policies policy.Source, secrets mtls.Source, timeout, orphanWait time.Duration, out *output,
) (*routed, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	r := &routed{orphanWait: orphanWait}
	router, err := allocator.New(ctx, policies, secrets,
		allocator.WithTimeouts(0, timeout),
		allocator.WithOrphanHandler(r.noteOrphan),
		allocator.WithLogger(slog.New(slog.DiscardHandler))) // the attempts say the same
	if err != nil {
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

func (r *routed) allocate(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) *allocation {
	var report allocator.Report
	server, err := r.router.Allocate(ctx, req, append(opts, allocator.ReportTo(&report))...)
	a := &allocation{Result: endUnavailable, Cluster: report.Cluster, Server: (*gameServer)(server)}
	for end, kind := range endings {
		if errors.Is(err, kind.sentinel) {
			a.Result = end
		}
	}
	if err != nil {
		a.Error = err.Error()
	}
	for _, made := range report.Attempts {
		try := attempt{Cluster: made.Cluster, Policy: made.Policy, Endpoint: made.Endpoint, Outcome: made.Outcome, Duration: made.Duration}
		if made.Err != nil && made.Outcome != allocator.OutcomeNoCapacity {
			try.Fault = faultOf(made.Err, false)
		}
		a.Attempts = append(a.Attempts, try)
	}
	return a
}

func (r *routed) close(ctx context.Context) []orphan {
	ctx, cancel := context.WithTimeout(ctx, r.orphanWait)
	defer cancel()
	for r.router.Status().OrphanSearches > 0 && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	_ = r.router.Close() // it reports the searches that are still open
	return r.orphans
}
