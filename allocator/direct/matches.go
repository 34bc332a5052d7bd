package direct

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/feed"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/match"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var _ allocationpb.ClusterServiceServer = (*Allocator)(nil)

// Inspect says what has become of an allocation that a Router made. It reads
// the allocation's server from the API server, so the answer is never stale.
func (a *Allocator) Inspect(ctx context.Context, req *allocationpb.InspectRequest) (*allocationpb.AllocationStatus, error) {
	if req.GetKeep() {
		return a.serveQuery(ctx, req.GetAllocation(), match.Keep)
	}
	return a.serveQuery(ctx, req.GetAllocation(), match.Inspect)
}

// GiveBack shuts down the server of an allocation that has had it to itself, or
// frees the rooms and seats that it added to a shared one. It can be repeated.
func (a *Allocator) GiveBack(ctx context.Context, req *allocationpb.GiveBackRequest) (*allocationpb.AllocationStatus, error) {
	if req.GetOrphan() {
		return a.serveQuery(ctx, req.GetAllocation(), match.GiveBackOrphan)
	}
	return a.serveQuery(ctx, req.GetAllocation(), match.GiveBack)
}

func (a *Allocator) serveQuery(
	ctx context.Context, ref *allocationpb.AllocationRef, action match.Action,
) (*allocationpb.AllocationStatus, error) {
	if err := checkRef(ref); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	key := gameserver.Key{Namespace: ref.GetNamespace(), Name: ref.GetGameServerName()}
	q := match.Query{
		Action: action, Attempt: gameserver.WithoutKept(ref.GetAttempt()), KeyID: ref.GetKeyId(),
		Given: key.Name != "", Scope: match.HashScope(wire.ScopeOf(ctx)),
	}
	f, err := a.currentFeed(key.Namespace)
	if err != nil {
		return nil, err
	}
	return serve(ctx, a, func() (*allocationpb.AllocationStatus, error) {
		s, err := a.query(ctx, f, key, q)
		if err != nil {
			return nil, nothingTakenError(key.Namespace, err)
		}
		return describe(s, q)
	}, nil)
}

func checkRef(ref *allocationpb.AllocationRef) error {
	switch name := ref.GetGameServerName(); {
	case !isNamespace(ref.GetNamespace()):
		return errors.New("allocation.namespace is not the name of a namespace")
	case gameserver.WithoutKept(ref.GetAttempt()) == "" && ref.GetKeyId() == "":
		return errors.New("the allocation needs an attempt or a key_id")
	case name != "" && len(validation.IsDNS1123Subdomain(name)) > 0:
		return errors.New("allocation.game_server_name is not the name of a game server")
	default:
		return nil
	}
}

// describe takes nil for no server.
func describe(s *gameserver.Server, q match.Query) (*allocationpb.AllocationStatus, error) {
	if s == nil && q.Given {
		return &allocationpb.AllocationStatus{State: match.Ended}, nil
	}
	if s == nil {
		return &allocationpb.AllocationStatus{State: match.NotSeen}, nil
	}
	state, entry := q.Outcome(s)
	if state == match.Forbidden {
		return nil, status.Error(codes.PermissionDenied, "the allocation is another client's")
	}
	described := &allocationpb.AllocationStatus{State: state}
	if entry != nil {
		described.Server = s.Reply(entry)
	}
	return described, nil
}

// query applies q to the server that key names, or with no name to the one that
// has the allocation. It returns that server as it is stored, or nil if there is none.
func (a *Allocator) query(ctx context.Context, f *feed.Feed, key gameserver.Key, q match.Query) (*gameserver.Server, error) {
	ctx, cancel := a.callContext(ctx)
	defer cancel()
	if key.Name != "" {
		return a.queryServer(ctx, f, key, q)
	}
	for confirmed := false; ctx.Err() == nil; {
		key, isRunning := a.plan.Locate(key.Namespace, q)
		if !isRunning && !confirmed { // another replica may have made it just now
			if err := f.Confirm(ctx); err != nil {
				return nil, err
			}
			confirmed = true
			continue
		}
		if key.Name == "" {
			return nil, nil
		}
		s, err := a.queryServer(ctx, f, key, q)
		// The plan may have shown a write of ours that has since gone to another server.
		if err != nil || s != nil && q.Relevance(s) > 0 {
			return s, err
		}
	}
	return nil, errNoTurn
}

func (a *Allocator) queryServer(ctx context.Context, f *feed.Feed, key gameserver.Key, q match.Query) (*gameserver.Server, error) {
	for ctx.Err() == nil {
		if claim := a.plan.Claim(key, q); claim != nil {
			written, err := a.writer.commit(ctx, f, claim)
			if !errors.Is(err, plan.ErrLost) {
				return written.after, err
			}
		}
		// It is gone, or so new that the watch has not shown it.
		s, err := a.api.Get(ctx, key)
		if s == nil {
			return nil, err
		}
		f.Saw(s.Version)
		if err := f.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	return nil, errNoTurn
}
