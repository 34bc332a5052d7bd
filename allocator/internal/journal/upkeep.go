package journal

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	upkeepEvery = time.Second
	// maxTakeovers is how many lapsed records one round takes over.
	maxTakeovers = 256
	// parallelWrites is how many records the background writes at once.
	parallelWrites = 32
)

// Start begins the background work: probing the store, renewing leases, writing
// what waited for its return, and taking over the records of routers that are gone.
func (j *Journal) Start() {
	if !j.HasStore() {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	j.stop = stop
	j.running.Go(func() {
		ticker := time.NewTicker(upkeepEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				j.upkeep(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
}

// Stop ends the background work, after a last try at what waits to be written.
// No search is adopted afterwards, and those that are open can still Finish.
func (j *Journal) Stop() {
	j.stop()
	j.running.Wait()
	if j.HasStore() {
		j.each(j.heldIDs(), (*entry).renew)
	}
}

func (j *Journal) upkeep(ctx context.Context) {
	probe, cancel := context.WithTimeout(ctx, storeTimeout)
	health, err := j.config.Store.Check(probe, maxTakeovers)
	cancel()
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		j.setAway(err)
		return
	}
	j.lostAt.Store(&health.LostAt)
	j.setBack()
	j.each(j.heldIDs(), (*entry).renew)
	// An outage lets every lease run out. Their owners get time to renew them.
	if !j.isCatchingUp() {
		j.each(health.Lapsed, (*entry).takeOverIfLapsed)
	}
}

func (j *Journal) heldIDs() []store.ID {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Keys(j.entries))
}

// each runs task on the entries, and starts the searches that they have gained.
func (j *Journal) each(ids []store.ID, task func(*entry) error) {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, id := range ids {
		group.Go(func() error {
			e := j.pin(id)
			defer j.unpin(e)
			e.lock()
			var adopted []*Search
			if task(e) == nil {
				adopted = e.adopt()
			}
			e.unlock()
			for _, search := range adopted {
				j.config.Adopted(search)
			}
			return nil
		})
	}
	_ = group.Wait()
}

func (e *entry) renew() error {
	holdsLease := e.isOurs(&e.seen) && e.seen.needsOwner()
	if e.dirty || holdsLease && time.Since(e.writtenAt) >= renewAfter {
		return e.update(storeTimeout, unchanged)
	}
	return nil
}

func (e *entry) takeOverIfLapsed() error {
	if err := e.load(storeTimeout); err != nil {
		return err
	}
	return e.update(storeTimeout, func(r *record) bool {
		e.takeOver(r)
		return r.lapsed
	})
}
