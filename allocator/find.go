package allocator

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxVerifyTime allows two misses, and keeps what a store's trouble costs a call within 2 s.
const maxVerifyTime = 5 * agonesBatch / 2

// Allocation is the game server that a key was given.
type Allocation struct {
	// Server is the reply as the key's caller got it.
	Server *allocationpb.AllocationResponse
	// Cluster and TargetNamespace are where the game server is.
	Cluster, TargetNamespace string
}

// Find returns the game server that an [IdempotencyKey] was given, and allocates
// nothing. namespace is that of the request, or empty for the default. The
// match may since have ended.
//
// The error is [ErrNotFound] if the key has no server yet, has released it, or
// has outlived [WithKeyLifetime]. Without [WithStore], a Router knows only its
// own keys. While the store is away, a key that it does not know is [ErrUnavailable].
func (r *Router) Find(ctx context.Context, namespace, key string) (Allocation, error) {
	if !r.enter() {
		return Allocation{}, &failure{reason: wire.Closed}
	}
	defer r.calls.Done()
	given, reply, err := r.find(r.lookupContext(ctx), r.keyID(namespace, key))
	if err != nil {
		return Allocation{}, err
	}
	return Allocation{Server: reply, Cluster: given.Cluster, TargetNamespace: given.Namespace}, nil
}

func (r *Router) keyID(namespace, key string) labels.KeyID {
	return labels.NewKeyID(cmp.Or(namespace, r.config.namespace), key)
}

// lookupContext gives lookups the via header, which tells a router further on to pass them through.
func (r *Router) lookupContext(ctx context.Context) context.Context {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	return metadata.NewOutgoingContext(ctx, r.forwardedMetadata(outgoing, nil))
}

func (r *Router) find(ctx context.Context, key labels.KeyID) (*idempotency.Allocation, *allocationpb.AllocationResponse, error) {
	known, storeErr := r.journal.Find(key)
	given := r.recall(ctx, key, known, nil)
	switch {
	case given == nil && storeErr != nil:
		return nil, nil, &failure{reason: wire.Unavailable, headline: "the store cannot be asked for the key", detail: storeErr.Error()}
	case given == nil:
		return nil, nil, &failure{reason: wire.NotFound, detail: "the key has no game server"}
	}
	replayed := replay(given)
	if replayed.failure != nil {
		return nil, nil, replayed.failure
	}
	return given, replayed.reply, nil
}

// recall returns the key's allocation: the store's, or else the one in memory.
func (r *Router) recall(ctx context.Context, key labels.KeyID, known journal.Known, options []grpc.CallOption) *idempotency.Allocation {
	if known.Intact {
		return known.Given
	}
	if known.Released != "" {
		r.keys.Forget(key, known.Released)
	}
	given := known.Given
	if given == nil {
		given = r.keys.Recall(key)
	}
	// Another router may have released it, and the store cannot say. A record names
	// only the key's last release, which most likely came after that of this server.
	likely := known.Given == nil && known.Released != ""
	if given != nil && r.journal.HasStore() && r.wasReleased(ctx, given, likely, options) {
		r.keys.Forget(key, given.Server)
		_ = r.journal.Forget(key, given.Server) // if it fails, the next call asks the cluster again
		return nil
	}
	return given
}

// wasReleased reports whether the cluster shows the server as marked or gone.
// If the cluster cannot be asked, it returns likely.
func (r *Router) wasReleased(ctx context.Context, given *idempotency.Allocation, likely bool, options []grpc.CallOption) bool {
	reply, err := given.Reply()
	if err != nil || checkReleasable(reply) != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, maxVerifyTime)
	defer cancel()
	server, result := recovery.Locate(ctx, r.routes.FinderAt(given.Place, options), reply)
	if server == nil {
		return result == outcome.NoCapacity || likely
	}
	return labels.Of(server).IsMarked()
}
