package allocator_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// These tests are of a store that answers, but is new, has lost records, or is slow.

var storeLosses = map[string]func(*storetest.Memory){
	"flushed": (*storetest.Memory).Empty,
	"evicted": func(m *storetest.Memory) { m.Evict(slices.Collect(maps.Keys(m.Records()))...) },
}

func (w *world) askTwentyKeys(router *allocator.Router) []answer {
	return w.askAtOnce(20, func(i int) answer { return w.ask(router, key(fmt.Sprint("key-", i))) })
}

func (w *world) wantSameServers(got, first []answer) {
	w.Helper()
	moved := 0
	for i := range got {
		if got[i].err != nil || got[i].name() != first[i].name() {
			moved++
		}
	}
	want(w, "keys that failed or got another server", moved, 0)
}

func TestKeysSurviveAStoreThatLosesThem(t *testing.T) {
	for name, lose := range storeLosses {
		t.Run(name+", and the labels alone know", func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", batches)
				memory := seasonedStore()
				gone, other := w.replica(memory), w.replica(memory)
				first := w.askTwentyKeys(gone.Router)
				gone.Close()
				lose(memory)
				w.wantSameServers(w.askTwentyKeys(other.Router), first)
				want(w, "servers taken", taken(a), 20)
			})
		})
		t.Run(name+", and a router remembers", func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair(batches)
				memory := seasonedStore()
				router, other := w.replica(memory), w.replica(memory)
				a.SetFull(true) // so that a label is not where a repeat looks first
				first := w.askTwentyKeys(router.Router)
				a.SetFull(false)
				lose(memory)
				w.pass(time.Minute)
				w.wantSameServers(w.askTwentyKeys(other.Router), first)
				want(w, "servers taken", taken(a, b), 20)
			})
		})
	}
}

// movingStore is a connection that a test moves to another primary.
type movingStore struct {
	atomic.Pointer[storetest.Memory]
}

func (s *movingStore) Load(ctx context.Context, id store.ID) (store.Record, error) {
	return s.Pointer.Load().Load(ctx, id)
}

func (s *movingStore) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	return s.Pointer.Load().Swap(ctx, id, version, write)
}

func (s *movingStore) Check(ctx context.Context, limit int) (store.Health, error) {
	return s.Pointer.Load().Check(ctx, limit)
}

func (*movingStore) String() string { return "moving" }

func TestARouterKeepsAKeyThatItWroteToAReplacedPrimary(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		var link movingStore
		link.Store(seasonedStore())
		router := w.router(allocator.WithStore(&link))
		promoted := storetest.NewMemory()
		w.pass(5 * time.Second)
		given := w.wantServed(w.ask(router, key("m")), "a", 0)
		w.pass(5 * time.Second)
		link.Store(promoted)
		want(w, "the key's server", w.find(router, "", "m").name(), given.name())
	})
}

func TestKeysSurviveTheAdditionOfAStore(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		first := w.askTwentyKeys(w.router())
		w.wantSameServers(w.askTwentyKeys(w.replica(storetest.NewMemory()).Router), first)
		want(w, "servers taken", taken(a), 20)
	})
}

func TestLabelsAreLookedUpOnlyForAKeysLifetimeAfterALoss(t *testing.T) {
	const lifetime = 10 * time.Minute
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		memory := seasonedStore()
		router, withoutStore := w.replica(memory, allocator.WithKeyLifetime(lifetime)), w.router()
		scansFor := func(router *allocator.Router, prefix string) int {
			before := a.Scans()
			w.askAtOnce(50, func(i int) answer { return w.ask(router, key(fmt.Sprint(prefix, i))) })
			return a.Scans() - before
		}
		want(w, "scans with a whole store", scansFor(router.Router, "before"), 50)
		memory.Empty()
		wantBetween(w, "scans after a loss", scansFor(router.Router, "after"), 51, scansFor(withoutStore, "alone"))
		w.pass(lifetime + time.Minute)
		want(w, "scans a lifetime later", scansFor(router.Router, "later"), 50)
	})
}

func TestASlowStoreIsNotPassedBy(t *testing.T) {
	const keys = 100
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		memory := seasonedStore()
		routers := []*replica{w.replica(memory), w.replica(memory), w.replica(memory)}
		memory.SetLatency(300 * time.Millisecond)
		w.askAtOnce(3*keys, func(i int) answer {
			time.Sleep(time.Duration(i/3) * 50 * time.Millisecond)
			ctx, cancel := context.WithTimeout(w.Context(), 1200*time.Millisecond)
			defer cancel()
			return ask(ctx, routers[i%3].Router, roomRequest(), key(fmt.Sprint("key-", i/3)))
		})
		for i := range keys {
			w.wantServed(ask(w.Context(), routers[i%3].Router, roomRequest(), key(fmt.Sprint("key-", i))), "a", 30*time.Second)
		}
		want(w, "rooms taken", taken(a), keys)
	})
}

func TestACallWithNoTimeForTheStoreTakesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		memory := seasonedStore()
		router := w.replica(memory)
		memory.SetLatency(300 * time.Millisecond)
		if got := w.askWithin(250*time.Millisecond, router.Router, key("m")); got.err == nil {
			w.Errorf("served in %v, by a store that takes longer", got.took)
		}
		w.pass(time.Minute)
		want(w, "servers taken", taken(a), 0)
	})
}

func TestAStoreIsNotPassedByWhileRoutersCatchUp(t *testing.T) {
	const backlog, keys = 600, 100
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		memory := seasonedStore()
		routers := []*replica{w.replica(memory), w.replica(memory)}
		memory.SetState(storetest.Down)
		w.askAtOnce(backlog, func(i int) answer { return w.ask(routers[i%2].Router, key(fmt.Sprint("outage-", i))) })
		memory.SetLatency(300 * time.Millisecond)
		memory.SetState(storetest.Up)
		w.pass(2 * time.Second)

		b := allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "rooms"}}
		a.AddServers(keys, b)
		req := roomRequest()
		for _, s := range req.GetGameServerSelectors() {
			s.MatchLabels = b.Labels
		}
		answers := w.askAtOnce(2*keys, func(i int) answer {
			time.Sleep(time.Duration(i/2) * 50 * time.Millisecond)
			ctx, cancel := context.WithTimeout(w.Context(), 1200*time.Millisecond)
			defer cancel()
			return ask(ctx, routers[i%2].Router, req, key(fmt.Sprint("key-", i/2)))
		})
		w.Logf("%d of %d calls were served in time", count(answers, servedBy("a")), len(answers))
		for i := range keys {
			w.wantServed(ask(w.Context(), routers[0].Router, req, key(fmt.Sprint("key-", i))), "a", 30*time.Second)
		}
		want(w, "rooms taken", taken(a)-backlog, keys)
	})
}

// swapCounter counts a router's writes to its store.
type swapCounter struct {
	store.Store
	swaps atomic.Int64
}

func (s *swapCounter) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	s.swaps.Add(1)
	return s.Store.Swap(ctx, id, version, write)
}

func TestAWaitingCallClaimsItsKeyOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		counted := &swapCounter{Store: seasonedStore()}
		router := w.router(allocator.WithStore(counted))
		waiter := w.start(func() answer { return w.ask(router, key("m"), waitLong) })
		w.pass(time.Minute)
		a.AddServers(1, allocatortest.GameServer{})
		w.wantServed(waiter(), "a", 2*time.Minute)

		// Each probe is recorded before it is sent. The rest is the claim, its renewals and the result,
		// and a write each second that tells other routers of the line.
		const others = 10 + 60
		wantBetween(w, fmt.Sprintf("writes for %d probes", a.Calls()), int(counted.swaps.Load()), 2, a.Calls()+others)
	})
}

func TestRoutersWriteBackWhatAFailoverHasLost(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(20))
		memory := seasonedStore()
		giver, other := w.replica(memory), w.replica(memory)
		w.pass(time.Minute)
		lagging := memory.Snapshot()
		first := w.askTwentyKeys(giver.Router)
		memory.Restore(lagging)
		w.pass(3 * time.Second)
		a.SetDown(true) // so that no label can help
		w.wantSameServers(w.askTwentyKeys(other.Router), first)
	})
}

func TestASearchLeavesTheServerThatTheKeyHasAlthoughItsKeepWasUndone(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		memory := seasonedStore()
		searcher, other := w.replica(memory), w.replica(memory)
		ctx, leave := context.WithCancel(w.Context())
		searcher.onNextReply(func() {
			leave()
			time.Sleep(time.Millisecond)
		})
		ask(ctx, searcher.Router, &request{}, key("m"))
		w.pass(10 * time.Millisecond) // it hands the key back

		searcher.store.SetState(storetest.Down)
		given := w.wantServed(w.ask(other.Router, key("m")), "a", time.Second)
		memory.Empty()
		w.find(other.Router, "", "m") // which writes the key back
		searcher.store.SetState(storetest.Up)
		a.Update(given.name(), func(gs *allocatortest.GameServer) { gs.Labels["allocrouter/attempt"] = given.Attempts[0].ID })
		w.pass(time.Minute)
		want(w, "marked", len(markedIn(a)), 0)
	})
}
