package allocator

import (
	"cmp"
	"context"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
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

// Release gives back what a match took, and frees its key for another server.
// It returns nil only once that is done. If the key's call is still under way,
// as a ticket or with callers, it cancels that; see [ErrCanceled].
//
// Where the cluster runs our allocator, it shuts a whole server down, or gives
// back exactly the rooms and seats that the match took on a shared one. With
// Agones' allocator it labels the server allocrouter/orphan=true, so that
// "allocctl orphans reap" deletes it, and can give back no room.
//
// The error is [ErrShared] if the server is left alone because others may be on
// it: a backfill has reached it during this match, or Agones' allocator gave a room on it.
//
// The error is [ErrNotFound] if there is nothing to give back. If the match was
// seen to have ended, its key is free. If Agones' allocator merely does not show
// the server, the key stays, since that can hide a running one. After
// [ErrUnavailable], try again, and do not use the server: the release may have taken effect.
//
// The error is [ErrInvalidRequest] for a reply without the Router's labels, and
// [ErrNoPolicy] if no policy leads to the reply's source.
func (r *Router) Release(ctx context.Context, ref ServerRef) error {
	record := Record{Release: true, Began: time.Now(), Key: ref.key}
	if ref.keyed {
		ref.namespace = cmp.Or(ref.namespace, r.config.namespace)
		record.Namespace = ref.namespace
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
		server, failure = r.keys.ReleaseKey(bounded, ref.namespace, agones.NewKeyID(ref.namespace, ref.key))
	} else {
		failure = r.keys.ReleaseReply(bounded, server)
	}
	if failure != nil {
		return server, keyError(ctx, failure)
	}
	return server, nil
}
