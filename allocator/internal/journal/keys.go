package journal

import (
	"cmp"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// Known is what the store says of a key.
type Known struct {
	// Given is the key's allocation, if it has one.
	Given *idempotency.Allocation
	// Intact is set if it has one, and the store cannot have missed its release.
	Intact bool
	// Released names the last server that the key gave back.
	Released string
}

func (r *record) known() Known {
	return Known{Given: r.allocation(), Intact: r.Given != nil && !r.Given.Doubtful, Released: r.Released}
}

// Find reads a key's record. Without a store it knows nothing.
func (j *Journal) Find(key labels.KeyID) (Known, error) {
	if !j.HasStore() {
		return Known{}, nil
	}
	e := j.pin(store.ID(key))
	defer j.unpin(e)
	e.lock()
	defer e.unlock()
	if err := e.load(storeTimeout); err != nil {
		return Known{}, err
	}
	return e.seen.known(), nil
}

// Forget records that a key has given a server back. If it fails, other routers
// may go on answering the key with that server.
func (j *Journal) Forget(key labels.KeyID, server string) error {
	if !j.HasStore() {
		return nil
	}
	e := j.pin(store.ID(key))
	defer j.unpin(e)
	e.lock()
	defer e.unlock()
	if e.given != nil && e.given.Server == server { // or this router would go on finding it while the store is away
		e.given = nil
	}
	return e.update(storeTimeout, func(r *record) bool {
		r.release(server)
		return true
	})
}

// Release is Forget for a server that is about to be marked. The same write lists
// its attempt as abandoned, so that it is marked even if this router dies.
func (j *Journal) Release(key labels.KeyID, server string, attempt Attempt) (*Search, error) {
	e := j.pin(store.ID(key))
	defer j.unpin(e)
	e.lock()
	defer e.unlock()
	if !j.HasStore() {
		return e.addSearch(attempt, 0), nil
	}
	err := e.update(storeTimeout, func(r *record) bool {
		r.release(server)
		r.remove(attempt.Labels.ID)
		r.Attempts = append(r.Attempts, attempt.stored())
		r.Owner = cmp.Or(r.Owner, j.config.Owner)
		return true
	})
	if err != nil {
		return nil, err
	}
	return e.addSearch(attempt, e.seen.Generation), nil
}
