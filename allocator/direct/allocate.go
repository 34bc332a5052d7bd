package direct

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/feed"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/match"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxCallTime is how long after its arrival a call may still begin a write.
	maxCallTime = 10 * time.Second
	// maxRefusals is how many servers are tried with a change that the API server turns down.
	maxRefusals = 5
)

// Allocate takes a game server as Agones' allocator would. It ignores gRPC's call options and metadata.
//
// Its errors are gRPC statuses. "No server", contention and an invalid request
// come as from Agones. PermissionDenied, Unauthenticated and Unimplemented say
// what to grant, watch, renew or install. Unavailable means that the index is not
// current or the API server is away. After all of those, nothing was allocated.
// After Unknown, and once ctx has ended, a server may have been.
func (a *Allocator) Allocate(
	ctx context.Context, req *allocationpb.AllocationRequest, _ ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	r, err := request.Parse(req, match.HashScope(wire.ScopeOf(ctx)))
	switch {
	case err != nil:
		return nil, status.Error(wire.InvalidCode, err.Error())
	case req.GetMultiClusterSetting().GetEnabled(): // policies are a Router's business
		return nil, status.Error(codes.Unknown, wire.NoPolicyMessage)
	case !isNamespace(r.Namespace):
		return nil, errNoServer
	}
	f, err := a.currentFeed(r.Namespace)
	if err != nil {
		return nil, err
	}
	server, err := serve(ctx, a,
		func() (*gameserver.Server, error) { return a.allocate(ctx, f, r) },
		func(server *gameserver.Server) { a.undo(f, r, server) })
	if err != nil {
		return nil, err
	}
	return r.Reply(server), nil
}

// serve runs work as one of the calls in progress. It returns when ctx ends, but
// work goes on to settle a write that has begun. What it then gets goes to unclaimed, if there is one.
func serve[T any](ctx context.Context, a *Allocator, work func() (*T, error), unclaimed func(*T)) (*T, error) {
	if !a.calls.TryAcquire(1) {
		return nil, errContention
	}
	var result *T
	done := make(chan error)
	go func() {
		defer a.calls.Release(1)
		var err error
		result, err = work()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil && unclaimed != nil {
				unclaimed(result)
			}
		}
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// undo gives back what a call took after its caller had left. A router looks for its own attempts, and may still want the server.
func (a *Allocator) undo(f *feed.Feed, r *request.Request, server *gameserver.Server) {
	if r.Attempt() != "" || !r.Allocated(server) {
		return
	}
	_, err := a.query(a.running, f, server.Key, match.Query{Action: match.GiveBackOrphan, EntryID: r.ID()})
	a.report.undo(server, err)
}

// allocate chooses and writes, until a write is stored or no server is left.
func (a *Allocator) allocate(ctx context.Context, f *feed.Feed, r *request.Request) (*gameserver.Server, error) {
	ctx, cancel := a.callContext(ctx)
	defer cancel()
	var (
		confirmed bool
		refusers  []string
		refusal   error
	)
	for len(refusers) < maxRefusals {
		claim, err := a.plan.Choose(ctx, r, refusers)
		switch {
		case errors.Is(err, plan.ErrNoServer) && refusal != nil:
			return nil, writeError(r.Namespace, refusal)
		case errors.Is(err, plan.ErrNoServer) && confirmed:
			return nil, errNoServer
		case errors.Is(err, plan.ErrNoServer): // a stale index must not say "no server"
			if err := f.Confirm(ctx); err != nil {
				return nil, nothingTakenError(r.Namespace, err)
			}
			confirmed = true
			continue
		case err != nil:
			return nil, errContention
		}

		written, err := a.writer.commit(ctx, f, claim)
		switch {
		case err == nil:
			if r.Allocated(written.after) {
				a.report.allocation(written.after, r.Shortfalls(written.before))
			}
			return written.after, nil
		case isRefusedWrite(err): // one server that cannot be written must not block its fleet
			refusers = append(refusers, claim.Key.Name)
			refusal = err
		case !errors.Is(err, plan.ErrLost):
			return nil, writeError(r.Namespace, err)
		}
	}
	return nil, writeError(r.Namespace, refusal)
}

// callContext ends when the call may begin no more writes.
func (a *Allocator) callContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, maxCallTime)
	release := context.AfterFunc(a.running, cancel)
	return ctx, func() {
		release()
		cancel()
	}
}
