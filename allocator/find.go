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
	// Server is the reply as the key's caller got it.
	Server *allocationpb.AllocationResponse
	// Cluster and TargetNamespace are where the game server is.
	Cluster, TargetNamespace string
}

// Find returns the game server that an [IdempotencyKey] was given, and allocates
// nothing. namespace is that of the request, or empty for the default.
//
// The error is [ErrEnded] if the match is known to be over. It is [ErrNotFound]
// if the key has no server yet, has released it, or has outlived [WithKeyLifetime].
// Without [WithStore], a Router knows only its own keys. While the store is away,
// a key that it does not know is [ErrUnavailable].
func (r *Router) Find(ctx context.Context, namespace, key string) (Allocation, error) {
	if !r.enter() {
		return Allocation{}, &Error{reason: wire.Closed}
	}
	defer r.calls.Done()
	given, failure := r.keys.Find(r.lookupContext(ctx), r.keyID(namespace, key))
	if failure != nil {
		return Allocation{}, keyError(ctx, failure)
	}
	return Allocation{Server: given.Reply(), Cluster: given.Cluster, TargetNamespace: given.Namespace}, nil
}

func (r *Router) keyID(namespace, key string) agones.KeyID {
	return agones.NewKeyID(cmp.Or(namespace, r.config.namespace), key)
}

// lookupContext gives lookups the via header, which tells a router further on to pass them through.
func (r *Router) lookupContext(ctx context.Context) context.Context {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	return metadata.NewOutgoingContext(ctx, r.forwardedMetadata(outgoing, nil))
}
