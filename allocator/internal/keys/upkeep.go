package keys

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	upkeepEvery = time.Second
	// maxTakeovers is how many lapsed records one round takes over.
	maxTakeovers = 1024
	// parallelWrites is how many records each background task writes at once.
	parallelWrites = 128
	// takeoverGrace is how long after an outage, which lets every lease run out, their owners have to renew them.
	takeoverGrace = 5 * time.Second
	// writeBackEvery keeps a store that evicts from being filled again and again.
	writeBackEvery = 10 * time.Second
)

// startUpkeep begins the background work. Each task has a goroutine of its own, so that a backlog holds up no other.
func (k *Keys) startUpkeep() {
	var ctx context.Context
	ctx, k.stopUpkeep = context.WithCancel(context.Background())
	k.upkeep.Go(func() { k.writeChanges(ctx) })
	if !k.link.HasStore() {
		return
	}
	lapsed := make(chan []store.ID, 1)
	k.upkeep.Go(func() { k.checkStore(ctx, lapsed) })
	k.upkeep.Go(func() { k.takeOverLapsed(ctx, lapsed) })
	k.upkeep.Go(func() { k.writeBackLosses(ctx) })
}

// tick reports whether to go on.
func tick(ctx context.Context, after time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(after):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (k *Keys) checkStore(ctx context.Context, lapsed chan<- []store.ID) {
	for tick(ctx, upkeepEvery, nil) {
		wasAway := k.link.Err() != nil
		health, err := k.link.Check(ctx, maxTakeovers)
		if err == nil && wasAway {
			signal(k.unwritten)
		}
		if err == nil && k.link.BackFor() >= takeoverGrace {
			select {
			case lapsed <- health.Lapsed:
			default: // the next check names them again
			}
		}
	}
}

func (k *Keys) takeOverLapsed(ctx context.Context, lapsed <-chan []store.ID) {
	for {
		select {
		case ids := <-lapsed:
			k.each(ctx, ids, (*entry).takeOverIfLapsed)
		case <-ctx.Done():
			return
		}
	}
}

func (k *Keys) writeChanges(ctx context.Context) {
	for tick(ctx, upkeepEvery, k.unwritten) {
		k.writeAll(ctx)
	}
}

// writeAll ends abandoned tickets, renews the leases that are due, and writes what the store lacks.
func (k *Keys) writeAll(ctx context.Context) {
	if !k.link.HasStore() || k.link.Err() == nil {
		k.each(ctx, k.table.activeIDs(), (*entry).renew)
	}
}

// writeBackLosses gives a store that may have lost writes the records that this router remembers.
func (k *Keys) writeBackLosses(ctx context.Context) {
	var handled time.Time
	for pause := upkeepEvery / 4; tick(ctx, pause, nil); {
		pause = upkeepEvery / 4
		lostAt := k.link.MayHaveLostAt()
		if k.link.Err() != nil || !lostAt.After(handled) {
			continue
		}
		k.each(ctx, k.table.allIDs(), (*entry).refresh)
		if k.link.Err() == nil {
			handled = lostAt
			pause = writeBackEvery
		}
	}
}

// each runs task on the entries, until ctx ends. A task that fails is due again in the next round.
func (k *Keys) each(ctx context.Context, ids []store.ID, task func(*entry, context.Context) error) {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, id := range ids {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			e := k.table.pin(id)
			defer k.table.unpin(e)
			e.lock()
			defer e.unlock()
			return task(e, context.WithoutCancel(ctx))
		})
	}
	_ = group.Wait()
}

func (e *entry) renew(ctx context.Context) error {
	if e.isOurs(&e.record) && e.isAbandoned(&e.record) {
		if err := e.endIfAbandoned(ctx); err != nil {
			return err
		}
	}
	holdsLease := e.call != nil || e.isOurs(&e.record) && (e.record.needsOwner() || len(e.settled) > 0)
	isDue := holdsLease && time.Since(e.copyOf.writtenAt) >= renewAfter
	if !e.keys.link.HasStore() || !e.dirty && !isDue {
		return nil
	}
	return e.update(ctx, func(r *record) bool {
		return e.call == nil || e.call.keepHolding(r) || e.dirty
	})
}

func (e *entry) takeOverIfLapsed(ctx context.Context) error {
	if err := e.refresh(ctx); err != nil {
		return err
	}
	var resumed *Ticket
	err := e.update(ctx, func(r *record) bool {
		resumed = nil
		switch {
		case !r.lapsed, r.ticket != nil && e.keys.isStopping():
			return false
		case e.call != nil && e.isOurs(r):
		case r.ticket != nil && r.state.hasCall() && time.Since(r.ticket.Until) < abandonAfter:
			resumed = r.ticket
		case r.state.hasCall():
			r.ticket = nil
			r.interrupt()
		}
		e.takeOver(r)
		return true
	})
	if err == nil && resumed != nil {
		e.lastFailure = nil
		e.onUnlock(func() { e.keys.handOn(resumed) })
	}
	return err
}

func (k *Keys) isStopping() bool {
	select {
	case <-k.config.Stopping:
		return true
	default:
		return false
	}
}
