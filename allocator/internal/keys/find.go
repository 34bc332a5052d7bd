package keys

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// checkMisses is how often a check may miss before the key is answered from its record.
const checkMisses = 2

// Find returns a key's server.
func (k *Keys) Find(ctx context.Context, key agones.KeyID) (*Allocation, *Failure) {
	e := k.table.pin(store.ID(key))
	defer k.table.unpin(e)
	seen, failure := e.read(ctx)
	if failure == nil {
		failure = k.check(ctx, e, seen, nil)
	}
	if failure != nil {
		return nil, failure
	}
	return seen.server, nil
}

// read returns the record of a key that has a server.
func (e *entry) read(ctx context.Context) (record, *Failure) {
	e.lock()
	defer e.unlock()
	err := e.refresh(ctx)
	switch {
	case err != nil && (e.record.server == nil || ctx.Err() != nil):
		return record{}, storeFailure("the store cannot be asked for the key", err)
	case e.record.server == nil:
		return record{}, noServer()
	default:
		return e.record.clone(), nil
	}
}

func noServer() *Failure {
	return &Failure{Reason: wire.NotFound, Detail: "the key has no game server"}
}

func matchEnded(name string) *Failure {
	return &Failure{Reason: wire.Ended, Detail: fmt.Sprintf("%.80q has ended, or has gone on to another match", name)}
}

// check fails if the server in a key's record is known to be the key's no longer.
// It asks the cluster only if the store may have missed a release, and acts only on what it is shown.
func (k *Keys) check(ctx context.Context, e *entry, seen record, opts []grpc.CallOption) *Failure {
	server := seen.server
	state := backend.Running
	switch {
	case seen.state == ended || k.wasReused(ctx, server):
		state = backend.Ended
	case ctx.Err() != nil:
		return storeFailure("the store cannot be asked for the key", ctx.Err())
	case seen.state == unconfirmed || k.link.HasStore() && k.link.Err() != nil:
		state = k.inspect(ctx, server, opts)
	default:
		return nil
	}
	e.learn(ctx, server, state)
	switch state {
	case backend.Ended:
		return matchEnded(server.id.name)
	case backend.Released:
		return noServer()
	default:
		return nil
	}
}

func (k *Keys) inspect(ctx context.Context, server *Allocation, opts []grpc.CallOption) backend.State {
	reply := server.Reply()
	if checkReleasable(reply) != nil { // so it cannot have been released
		return backend.Shared
	}
	site := k.siteAt(server.Place, opts)
	ctx, cancel := context.WithTimeout(ctx, min(site.Patience(checkMisses), k.config.AttemptTimeout/2))
	defer cancel()
	return site.Inspect(ctx, reply, checkMisses).State
}

// learn records what was seen of the key's server.
func (e *entry) learn(ctx context.Context, server *Allocation, state backend.State) {
	e.lock()
	defer e.unlock()
	switch state {
	case backend.Ended:
		e.apply(ctx, func(r *record) bool { return r.holds(server.id) && r.state.apply(end) })
	case backend.Released:
		e.apply(ctx, func(r *record) bool {
			had := r.holds(server.id)
			r.release(server.id)
			return had
		})
	case backend.Running, backend.Shared: // this holds only while the store is there to hear of a release
		_ = e.update(ctx, func(r *record) bool { return r.holds(server.id) && r.state.apply(confirm) })
	}
}
