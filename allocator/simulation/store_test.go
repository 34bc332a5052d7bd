package simulation_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// sharedStore is the routers' store. Only the goroutine of its faults changes it.
type sharedStore struct {
	history      *history
	latency      time.Duration
	claimsIntact bool
	primary      *storetest.Memory

	mu      sync.Mutex
	clients [routerCount]*storetest.Client // by slot
}

const (
	usualStoreLatency = 5 * time.Millisecond
	maxStoreLatency   = 300 * time.Millisecond
)

func (r *round) startStore() {
	if !r.store {
		return
	}
	r.shared = &sharedStore{history: r.history, latency: oneOf(r, 0, time.Millisecond, usualStoreLatency), claimsIntact: r.storeClaimsIntact}
	r.shared.primary = r.shared.newMemory()
	if r.chance(75) { // else it is new, and routers look keys up by their labels
		r.shared.primary.SetWholeFor(24 * time.Hour)
	}
	for slot := range routerCount {
		r.shared.connect(slot)
	}
}

func (s *sharedStore) newMemory() *storetest.Memory {
	memory := storetest.NewMemory()
	memory.SetLatency(s.latency)
	return memory
}

func (s *sharedStore) connect(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients[slot] = s.primary.NewClient()
}

func (s *sharedStore) client(slot int) *storetest.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clients[slot]
}

func (r *round) planStoreFaults() {
	if !r.storeFaults {
		return
	}
	s := r.shared
	r.planFaults(8*time.Second, 16*time.Second, func() fault {
		slot := r.random.IntN(routerCount)
		cut := oneOf(r, storetest.Down, storetest.Hung, storetest.LosingReplies)
		// Most faults are short. Some outlast a lease.
		scale := oneOf[time.Duration](r, 1, 4, 16, 64)
		drawn := oneOf(r,
			s.inState("store down", storetest.Down),
			s.inState("store hung", storetest.Hung),
			s.inState("store losing replies", storetest.LosingReplies),
			s.inState("store read-only", storetest.ReadOnly),
			fault{"store cut off from a router", func(lasts time.Duration) { holdState(s.client(slot).SetState, cut, lasts) }},
			momentary("store emptied", func() { s.loseHistory(s.primary.Empty) }),
			momentary("store evicted", func() { s.loseHistory(s.evictHalf) }),
			fault{"store slow", s.slowDown},
			momentary("store failed over", func() { s.loseHistory(s.primary.Failover) }),
			fault{"store rolled back", s.rollBack},
			fault{"store split", func(lasts time.Duration) { s.split(slot, lasts) }},
		)
		if s.claimsIntact { // only a loss of writes shows what the proof is for
			drawn = fault{"store rolled back", s.rollBack}
		}
		return fault{drawn.name, func(lasts time.Duration) { drawn.run(lasts / scale) }}
	})
}

func (s *sharedStore) inState(name string, state storetest.State) fault {
	return fault{name, func(lasts time.Duration) { holdState(s.primary.SetState, state, lasts) }}
}

func holdState(set func(storetest.State), state storetest.State, lasts time.Duration) {
	set(state)
	time.Sleep(lasts)
	set(storetest.Up)
}

// loseHistory runs something after which the store cannot vouch for its records.
func (s *sharedStore) loseHistory(lose func()) {
	began := time.Now()
	lose()
	s.history.storeLostHistory(period{began, time.Now()})
}

func (s *sharedStore) evictHalf() {
	ids := slices.Collect(maps.Keys(s.primary.Records()))
	s.primary.Evict(slices.DeleteFunc(ids, func(id store.ID) bool { return id[0]%2 == 0 })...)
}

// slowDown excuses nothing but its round trips, since a store that answers is never passed by.
func (s *sharedStore) slowDown(lasts time.Duration) {
	s.history.storeWasSlow(period{time.Now(), time.Now().Add(lasts)})
	s.primary.SetLatency(maxStoreLatency)
	time.Sleep(lasts)
	s.primary.SetLatency(s.latency)
}

func (s *sharedStore) rollBack(lost time.Duration) {
	snapshot := s.primary.Snapshot()
	time.Sleep(lost)
	s.loseHistory(func() { s.primary.Restore(snapshot) })
}

// split promotes a replica. One router hears of it at once, the next half-way, and the last at the end.
func (s *sharedStore) split(first int, lasts time.Duration) {
	s.history.storeSplit(period{time.Now(), time.Now().Add(lasts)})
	s.loseHistory(func() {
		promoted := s.newMemory()
		promoted.Restore(s.primary.Snapshot())
		s.primary = promoted
		s.connect(first)
		for i := 1; i < routerCount; i++ {
			time.Sleep(lasts / (routerCount - 1))
			s.connect((first + i) % routerCount)
		}
	})
}

// storeLink is one process's way to the store, which its pause holds up and its death cuts.
type storeLink struct {
	shared  *sharedStore
	process *process
	slot    int
	// away is set from a failure until the router's next probe succeeds, which is at backAt.
	away   atomic.Bool
	backAt atomic.Pointer[time.Time]
}

func (s *sharedStore) newLink(p *process, slot int) *storeLink {
	return &storeLink{shared: s, process: p, slot: slot}
}

// wasAwaySince reports whether the router may have gone without the store since then.
func (l *storeLink) wasAwaySince(then time.Time) bool {
	if l.away.Load() {
		return true
	}
	back := l.backAt.Load()
	return back != nil && !back.Before(then)
}

func (l *storeLink) send(ctx context.Context, operation func(context.Context, *storetest.Client) error) error {
	deadline, _ := ctx.Deadline()
	timeout := time.Until(deadline)
	if l.process.waitOutPause() { // a paused process would not yet have started the timer
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
	}
	if l.process.killed.Load() {
		return errKilled
	}
	began := time.Now()
	err := operation(ctx, l.shared.client(l.slot))
	l.process.waitOutPause()
	wasHurried := ctx.Err() != nil && time.Since(began) <= maxStoreLatency
	if err != nil && !wasHurried {
		l.away.Store(true)
	}
	return err
}

func (l *storeLink) Load(ctx context.Context, id store.ID) (record store.Record, err error) {
	err = l.send(ctx, func(ctx context.Context, client *storetest.Client) (err error) {
		record, err = client.Load(ctx, id)
		return err
	})
	record.Intact = record.Intact || l.shared.claimsIntact
	return record, err
}

func (l *storeLink) Swap(ctx context.Context, id store.ID, version string, write store.Write) (now store.Record, swapped bool, err error) {
	err = l.send(ctx, func(ctx context.Context, client *storetest.Client) (err error) {
		now, swapped, err = client.Swap(ctx, id, version, write)
		return err
	})
	now.Intact = now.Intact || l.shared.claimsIntact
	return now, swapped, err
}

func (l *storeLink) Check(ctx context.Context, limit int) (health store.Health, err error) {
	err = l.send(ctx, func(ctx context.Context, client *storetest.Client) (err error) {
		health, err = client.Check(ctx, limit)
		return err
	})
	if err == nil && l.away.Load() {
		l.backAt.Store(new(time.Now()))
		l.away.Store(false)
	}
	return health, err
}

func (l *storeLink) String() string { return "simulated" }
