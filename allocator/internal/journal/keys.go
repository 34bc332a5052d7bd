package journal

import (
	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/store"
)

// Known is what the store says of a key.
type Known struct {
	// Given is the key's allocation, if it has one.
	Given *idempotency.Allocation
	// Intact is false if the store may have lost that the server was released.
	Intact bool
	// Released names the last server that the key gave back.
	Released string
}

func (r *record) known() Known {
	return Known{Given: r.allocation(), Intact: r.intact, Released: r.Released}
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
	return e.update(storeTimeout, func(r *record) bool {
		r.Released = server
		if r.Given != nil && r.Given.Name == server {
			r.Given = nil
		}
		return true
	})
}
