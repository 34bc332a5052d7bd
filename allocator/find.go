package allocator

import (
	"cmp"
	"context"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Allocation is the game server that a key was given.
type Allocation struct {
	// Server has the game server's current counters, lists and metadata. If the
	// allocation is unconfirmed, it is the reply as the key's caller got it.
	Server *allocationpb.AllocationResponse
	// Cluster and TargetNamespace are where the game server is.
	Cluster, TargetNamespace string
	// Unconfirmed means that the match may have ended: its cluster could not be
	// asked, or has Agones' allocator, which cannot tell.
	Unconfirmed bool
}

// Find returns the game server that an [IdempotencyKey] was given, and allocates
// nothing. namespace is that of the request, or empty for the default.
//
// The error is [ErrPending] while the key's call is under way, and after a ticket's
// wait it is the error that ended it. It is [ErrEnded] if the match is known to be
// over, and [ErrNotFound] if the key is unused, released, or past [WithKeyLifetime].
// Without [WithStore], a Router knows its own keys, and those in clusters that run
// our allocator. While the store is away, any other key is [ErrUnavailable].
func (r *Router) Find(ctx context.Context, namespace, key string) (Allocation, error) {
	if !r.enter() {
		return Allocation{}, &Error{reason: wire.Closed}
	}
	defer r.calls.Done()
	namespace = cmp.Or(namespace, r.config.namespace)
	found, failure := r.keys.Find(r.lookupContext(ctx), namespace, agones.NewKeyID(namespace, key))
	if failure != nil {
		return Allocation{}, keyError(ctx, failure)
	}
	allocation := Allocation{Server: found.Current, Cluster: found.Cluster, TargetNamespace: found.Namespace}
	if found.Current == nil {
		allocation.Server = found.Reply()
		allocation.Unconfirmed = true
	}
	return allocation, nil
}

// lookupContext gives lookups the via header, which tells a router further on to pass them through.
func (r *Router) lookupContext(ctx context.Context) context.Context {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	return metadata.NewOutgoingContext(ctx, r.forwardedMetadata(outgoing, nil))
}
