package allocator

import (
	"cmp"
	"context"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// ServerRef names a game server to release. Make one with [ByKey] or [ByReply].
type ServerRef struct {
	namespace, key string
	keyed          bool
	reply          *allocationpb.AllocationResponse
}

// ByKey names the game server that [Router.Find] would return.
func ByKey(namespace, key string) ServerRef {
	return ServerRef{namespace: namespace, key: key, keyed: true}
}

// ByReply names the game server in a reply of [Router.Allocate], from any router with the same policies.
func ByReply(reply *allocationpb.AllocationResponse) ServerRef { return ServerRef{reply: reply} }

// Release gives back the game server of a match that will not be played. It
// labels the server allocrouter/orphan=true, so that "allocctl orphans reap"
// deletes it, and forgets its key, so that the key gets a new server. It
// returns nil only once the server is marked.
//
// A server that may host other matches is never marked, and the error is
// [ErrShared]. That is one which a request with a counter action, a list
// action or an Allocated selector has reached during this match.
//
// The error is [ErrNotFound] if there is nothing to mark. If the server was seen
// to have gone on to another match, its key is forgotten. If the cluster merely
// does not show it, the key stays, since Agones can hide a running server. A
// call that is still under way has no server yet: cancel its context first.
// After [ErrUnavailable], try again, and do not use the server: the release may
// have taken effect.
//
// The error is [ErrInvalidRequest] for a reply without the Router's labels, and
// [ErrNoPolicy] if no policy leads to the reply's source.
func (r *Router) Release(ctx context.Context, ref ServerRef) error {
	record := Record{Release: true, Began: time.Now(), Key: ref.key}
	if ref.keyed {
		record.Namespace = cmp.Or(ref.namespace, r.config.namespace)
	}
	ctx, span := r.telemetry.StartRelease(ctx)
	server, err := r.release(ctx, ref)
	record.ServerName = server.GetGameServerName()
	record.Address = server.GetAddress()
	record.Err = err
	r.finishRelease(ctx, span, &record)
	return err
}

// release returns the server that ref names, if there is one, with or without an error.
func (r *Router) release(ctx context.Context, ref ServerRef) (*allocationpb.AllocationResponse, error) {
	server := ref.reply
	if !r.enter() {
		return server, &Error{reason: wire.Closed}
	}
	defer r.calls.Done()
	bounded, cancel := context.WithTimeout(r.lookupContext(ctx), r.config.totalTimeout)
	defer cancel()

	var failure *keys.Failure
	if ref.keyed {
		server, failure = r.keys.ReleaseKey(bounded, r.keyID(ref.namespace, ref.key))
	} else {
		failure = r.keys.ReleaseReply(bounded, server)
	}
	if failure != nil {
		return server, keyError(ctx, failure)
	}
	return server, nil
}
