package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/outcome"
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
// deletes it, and forgets its key, so that the key gets a new server.
//
// A server that may host other matches is never marked, and the error is
// [ErrShared]. That is one which any request with a counter action, a list
// action or an Allocated selector has reached, a backfill included.
//
// The error is [ErrNotFound] if there is nothing to mark: the key has no server,
// or the cluster no longer shows the server as it was given. Its key is then
// forgotten all the same. A call that is still under way has no server yet:
// cancel its context first. After [ErrUnavailable], try again, and do not use
// the server: the release may have taken effect.
//
// The error is [ErrInvalidRequest] for a reply without the Router's labels, and
// [ErrNoPolicy] if no policy leads to the reply's source.
func (r *Router) Release(ctx context.Context, ref ServerRef) error {
	record := Record{Release: true, Began: time.Now(), Key: ref.key}
	record.ServerName = ref.reply.GetGameServerName()
	record.Address = ref.reply.GetAddress()
	ctx, span := r.telemetry.StartRelease(ctx)
	record.Err = r.releaseRef(ctx, ref, &record)
	r.finishRelease(ctx, span, &record)
	return record.Err
}

// releaseRef adds to record what it learns of a key's server.
func (r *Router) releaseRef(ctx context.Context, ref ServerRef, record *Record) error {
	if !r.enter() {
		return &failure{reason: wire.Closed}
	}
	defer r.calls.Done()
	ctx, cancel := context.WithTimeout(r.lookupContext(ctx), r.config.totalTimeout)
	defer cancel()

	if !ref.keyed {
		key, keyed := labels.Of(ref.reply).KeyID()
		places := r.routes.Snapshot().PlacesOf(ref.reply.GetSource())
		return r.release(ctx, release{reply: ref.reply, places: places, key: key, keyed: keyed})
	}
	record.Namespace = cmp.Or(ref.namespace, r.config.namespace)
	key := r.keyID(ref.namespace, ref.key)
	given, reply, err := r.find(ctx, key)
	if err != nil {
		return err
	}
	record.ServerName = reply.GetGameServerName()
	record.Address = reply.GetAddress()
	return r.release(ctx, release{reply: reply, places: []routes.Place{given.Place}, key: key, keyed: true})
}

// release is a server to give back, and where it may be.
type release struct {
	reply  *allocationpb.AllocationResponse
	places []routes.Place
	key    labels.KeyID
	keyed  bool
}

func (r *Router) release(ctx context.Context, what release) error {
	if err := checkReleasable(what.reply); err != nil {
		return err
	}
	server, place, err := r.locate(ctx, what)
	switch {
	case errors.Is(err, ErrNotFound) && what.keyed: // its trail would have shown it, so the match is over
		return cmp.Or(r.forget(what), err)
	case err != nil:
		return err
	case labels.Of(server).WasShared():
		return sharedError(server)
	}

	// The key goes first, so that no repeat of it is answered with a marked server.
	attempt := journal.Attempt{Labels: labels.Of(server).LatestAttempt(), Place: place, State: journal.Abandoned}
	search, err := r.abandonReleased(what, attempt)
	if err != nil {
		return err
	}
	finder := r.routes.FinderAt(place, nil)
	if recovery.Mark(ctx, finder, server) {
		search.Settle()
	} else {
		r.startSearch(ctx, search, recovery.Lost{Finder: finder, Server: server})
	}
	return nil
}

func checkReleasable(reply *allocationpb.AllocationResponse) error {
	switch server := labels.Of(reply); {
	case server.LatestAttempt().ID == "":
		return invalidRequestError(errors.New("the reply has no label " + labels.AttemptLabel +
			" to find its server by, as under WithoutLabels or before Agones 1.33"))
	case server.WasShared():
		return sharedError(reply)
	default:
		return nil
	}
}

func sharedError(server *allocationpb.AllocationResponse) *failure {
	const advice = "give back only this match's part, with a request that lowers its counter or deletes its list values, " +
		"or have the game server shut itself down when it is empty"
	return &failure{reason: wire.Shared, detail: fmt.Sprintf("%q is not marked (fix: %s)", server.GetGameServerName(), advice)}
}

// locate returns the server as it is now, and its place.
func (r *Router) locate(ctx context.Context, what release) (*allocationpb.AllocationResponse, routes.Place, error) {
	name := what.reply.GetGameServerName()
	if len(what.places) == 0 {
		detail := fmt.Sprintf("none leads to %.80q, where %.80q is", what.reply.GetSource(), name)
		return nil, routes.Place{}, &failure{reason: wire.NoPolicy, detail: detail}
	}
	err := &failure{reason: wire.NotFound, detail: fmt.Sprintf("%.80q has ended, or another request has allocated it since", name)}
	for _, place := range what.places {
		finder := r.routes.FinderAt(place, nil)
		finder.EvenIfDown = true
		server, result := recovery.Locate(ctx, finder, what.reply)
		if server != nil {
			return server, place, nil
		}
		if result != outcome.NoCapacity {
			detail := fmt.Sprintf("cluster %q could not be asked for %.80q: %s", place.Cluster, name, rules[Outcome(result)].words)
			err = &failure{reason: wire.Unavailable, headline: "the game server was not released", ended: ended(ctx), detail: detail}
		}
	}
	return nil, routes.Place{}, err
}

func (r *Router) forget(what release) error {
	if err := r.journal.Forget(what.key, what.reply.GetGameServerName()); err != nil {
		return notForgottenError(err)
	}
	r.keys.Forget(what.key, what.reply.GetGameServerName())
	return nil
}

// abandonReleased forgets the server's key, if it has one, and returns the duty to mark the server.
func (r *Router) abandonReleased(what release, attempt journal.Attempt) (*journal.Search, error) {
	if !what.keyed {
		call := r.journal.Begin()
		defer call.End(r.config.totalTimeout)
		return call.Abandon(attempt), nil
	}
	search, err := r.journal.Release(what.key, what.reply.GetGameServerName(), attempt)
	if err != nil {
		return nil, notForgottenError(err)
	}
	r.keys.Forget(what.key, what.reply.GetGameServerName())
	return search, nil
}

func notForgottenError(cause error) *failure {
	return &failure{reason: wire.Unavailable, headline: "the store cannot forget the key", detail: cause.Error()}
}
