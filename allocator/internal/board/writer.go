package board

import (
	"context"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// writer keeps one router's record, and its name on the roster. What fails is done again at the next heartbeat.
type writer struct {
	link   *storelink.Link
	id     store.ID
	roster *Roster
	router string

	version string
	// listed is set while the router is on the roster, or should be.
	listed bool
	// neededAt is when the value was last not empty.
	neededAt time.Time
	// checkedAt is when the router last saw its name on the roster.
	checkedAt time.Time
}

func (w *writer) write(ctx context.Context, value []byte) {
	if len(value) > 0 {
		w.listed = true
		w.neededAt = time.Now()
	}
	if time.Since(w.neededAt) > heartbeat { // not at once, or a value that comes and goes would churn the roster
		w.withdraw(ctx)
		return
	}
	if w.put(ctx, value) == nil && time.Since(w.checkedAt) >= heartbeat {
		w.enlist(ctx) // after the record, since readers strike off a name that has none
	}
}

func (w *writer) put(ctx context.Context, value []byte) error {
	write := store.Write{Value: append([]byte{format}, value...), Expiry: Lifetime}
	now, swapped, err := w.link.Swap(ctx, w.id, w.version, write)
	if err == nil && !swapped { // it had expired, or the store has restarted
		now, _, err = w.link.Swap(ctx, w.id, now.Version, write)
	}
	w.version = now.Version
	return err
}

func (w *writer) enlist(ctx context.Context) {
	began := time.Now()
	if w.roster.Add(ctx, w.router) == nil {
		w.checkedAt = began
	}
}

// withdraw leaves an empty value to expire, so that a reader who still has the name does not take the router for dead.
func (w *writer) withdraw(ctx context.Context) {
	if !w.listed {
		return
	}
	w.listed = false
	w.checkedAt = time.Time{}
	if w.put(ctx, nil) == nil {
		_ = w.roster.Remove(ctx, w.router) // if it fails, a reader does it
	}
}
