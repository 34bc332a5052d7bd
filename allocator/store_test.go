package allocator_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// Package redisstore runs these situations on real servers too.

// replica is a router with a store, either of whose sides can be cut off.
type replica struct {
	*allocator.Router
	store *storetest.Client

	mu sync.Mutex
	// afterReply, if set, runs once between a cluster's reply and the router's reading of it.
	afterReply func()
	cutOff     bool
}

func (w *world) replica(store *storetest.Memory, opts ...allocator.Option) *replica {
	r := &replica{store: store.NewClient()}
	r.Router = w.router(append(opts, allocator.WithStore(r.store), allocator.WithDialOptions(grpc.WithUnaryInterceptor(r.intercept)))...)
	return r
}

func (r *replica) intercept(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if _, allocates := req.(*request); !allocates {
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	if r.isCutOff() {
		return status.Error(codes.Unavailable, "cut off")
	}
	err := invoke(ctx, method, req, reply, conn, opts...)
	r.mu.Lock()
	after := r.afterReply
	r.afterReply = nil
	r.mu.Unlock()
	if after != nil {
		after()
	}
	if r.isCutOff() {
		return status.Error(codes.Unavailable, "cut off")
	}
	return err
}

func (r *replica) isCutOff() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cutOff
}

func (r *replica) onNextReply(after func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.afterReply = after
}

// kill leaves the others with what they would see of a killed router. What it reports is not heard.
func (r *replica) kill() {
	r.store.SetState(storetest.Down)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutOff = true
}

// pauseAtNextReply has the replica hold its next reply, and leave the store alone, for span.
func (r *replica) pauseAtNextReply(span time.Duration) {
	r.onNextReply(func() {
		r.store.SetState(storetest.Down)
		time.Sleep(span)
		r.store.SetState(storetest.Up)
		time.Sleep(2 * time.Second) // it notices that the store is back
	})
}

var (
	unheard = allocator.WithOrphanHandler(func(allocator.Orphan) {})
	patient = allocator.WithTimeouts(5*time.Minute, 10*time.Minute)
)

func taken(clusters ...*allocatortest.Cluster) (serversOrRooms int) {
	for _, c := range clusters {
		for _, gs := range c.Allocated() {
			serversOrRooms += max(int(gs.Counters["rooms"].Count), 1)
		}
	}
	return serversOrRooms
}

func markedIn(c *allocatortest.Cluster) (names []string) {
	for _, gs := range c.Allocated() {
		if gs.Labels["allocrouter/orphan"] != "" {
			names = append(names, gs.Name)
		}
	}
	return names
}

func TestKeysThroughThreeRoutersAtOnce(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair(batches)
				store := storetest.NewMemory()
				routers := []*replica{w.replica(store), w.replica(store), w.replica(store)}
				answers := w.askAtOnce(90, func(i int) answer { return ask(w.Context(), routers[i%3].Router, req, key(fmt.Sprint(i/3))) })
				for i, got := range answers {
					want(w, "server", w.wantServed(got, "a", 5*time.Second).name(), answers[i-i%3].name())
				}
				want(w, "taken", taken(a, b), 30)
				want(w, "replays", count(answers, func(a answer) bool { return a.Replayed }), 60)

				other := ask(w.Context(), w.replica(store).Router, fromFleet("duel"), key("0"))
				w.wantError(other, allocator.ErrInvalidRequest, codes.InvalidArgument, "different request")
			})
		})
	}
}

func TestKeysOutliveTheirRouter(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		store := storetest.NewMemory()
		a.SetFull(true)
		first := w.replica(store, allocator.WithKeyLifetime(time.Hour))
		given := w.askAtOnce(20, func(i int) answer { return w.ask(first.Router, key(fmt.Sprint(i))) })
		first.Close()
		a.SetFull(false)
		w.pass(50 * time.Minute)

		second := w.replica(store)
		calls := a.Calls() + b.Calls()
		for i, got := range given {
			want(w, "server", w.wantServed(w.ask(second.Router, key(fmt.Sprint(i))), "b", 0).name(), got.name())
		}
		want(w, "calls to clusters", a.Calls()+b.Calls(), calls)

		w.pass(11 * time.Minute)
		w.wantServed(w.ask(w.replica(store).Router, key("0")), "a", 0)
	})
}

func TestWithAStoreAKeyCostsTheClusterNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		w.wantServed(ask(w.Context(), w.replica(seasonedStore()).Router, roomRequest(), key("m")), "a", 0)
		sent, _ := tap.last()
		want(w, "requests and selectors", [2]int{a.Calls(), len(sent.GetGameServerSelectors())}, [2]int{1, 2})
		// A router without the store, as one of the first release, still finds it.
		w.wantServed(ask(w.Context(), w.router(), roomRequest(), key("m")), "a", 0)
		want(w, "rooms", taken(a), 1)
	})
}

func TestAKilledRoutersServersAreMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		store := storetest.NewMemory()
		victim, _ := w.replica(store, unheard), w.replica(store)
		given := w.wantServed(w.ask(victim.Router), "a", batchWait)
		time.AfterFunc(batchWait/2, victim.kill)
		w.askAtOnce(10, func(i int) answer {
			if i%2 == 0 {
				return w.ask(victim.Router)
			}
			return w.ask(victim.Router, key(fmt.Sprint("match-", i)))
		})
		w.pass(20 * time.Second)
		want(w, "marked", len(markedIn(a)), 10)
		want(w, "reported", len(w.reported()), 10)
		keyed := 0
		for _, orphan := range w.reported() {
			want(w, "is the server in play", orphan.Server.GetGameServerName() == given.name(), false)
			keyed += min(len(orphan.Key), 1)
		}
		want(w, "orphans that name their key", keyed, 5)
		w.pass(time.Minute)
		want(w, "records left", len(store.Records()), 0)
	})
}

func TestARepeatGetsTheServerOfAKilledRouter(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair(batches)
				store := seasonedStore()
				victim, heir := w.replica(store, unheard), w.replica(store)
				victim.onNextReply(victim.kill)
				ask(w.Context(), victim.Router, req, key("m"))
				got := w.wantServed(ask(w.Context(), heir.Router, req, key("m")), "a", 11*time.Second)
				w.pass(10 * time.Minute)
				want(w, "server", got.name(), w.onlyAllocated(a).Name)
				want(w, "taken", taken(a, b), 1)
				want(w, "marked or reported", len(markedIn(a))+len(w.reported()), 0)
			})
		})
	}
}

func TestAStoppedRoutersSearchesGoOn(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		store := storetest.NewMemory()
		first := w.replica(store)
		goDownAfterAllocating(a)
		w.wantServed(w.ask(first.Router), "b", time.Second)
		first.Close()
		want(w, "reported at the stop", len(w.reported()), 0)

		w.pass(10 * time.Minute)
		second := w.replica(store)
		w.pass(2 * time.Second)
		want(w, "searches", second.Status().OrphanSearches, 1)
		a.SetDown(false)
		w.pass(10 * time.Second)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestALiveRouterKeepsItsAttempts(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDelay(time.Minute)
		store := storetest.NewMemory()
		slow, _ := w.replica(store, patient), w.replica(store)
		w.wantServed(w.ask(slow.Router), "a", time.Minute)
		want(w, "calls", a.Calls(), 1)
	})
}

func TestAStoreInTroubleFailsNoCall(t *testing.T) {
	for name, state := range map[string]storetest.State{
		"down": storetest.Down, "hung": storetest.Hung, "read-only": storetest.ReadOnly, "losing replies": storetest.LosingReplies,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", batches)
				store := storetest.NewMemory()
				option, read := w.meter()
				router, other := w.replica(store, option), w.replica(store)
				time.AfterFunc(1200*time.Millisecond, func() { store.SetState(state) })
				call := func(i int) answer {
					if i%2 == 0 {
						return w.ask(router.Router)
					}
					return w.ask(router.Router, key(fmt.Sprint(i)))
				}
				answers := w.stream(6*time.Second, 50*time.Millisecond, call)
				for i, got := range answers {
					w.wantServed(got, "a", batchWait+2*time.Second)
					want(w, "slowed after the first 2 s", i >= 64 && got.took > batchWait, false)
				}
				want(w, "the status says so", router.Status().Store.Error != "", true)
				want(w, "metric", read()["allocrouter.store.up{}"], 0)
				want(w, "a key from before", call(1).name(), answers[1].name())

				w.pass(time.Minute)
				store.SetState(storetest.Up)
				w.pass(10 * time.Minute)
				want(w, "metric", read()["allocrouter.store.up{}"], 1)
				for i := 1; i < len(answers); i += 2 {
					want(w, "the key through another router", w.ask(other.Router, key(fmt.Sprint(i))).name(), answers[i].name())
				}
				want(w, "taken", taken(a), len(answers))
				want(w, "marked or reported", len(markedIn(a))+len(w.reported()), 0)
			})
		})
	}
}

func TestAnEmptiedStoreFailsNoCall(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", batches)
		store := storetest.NewMemory()
		router := w.replica(store)
		before := w.wantServed(w.ask(router.Router, key("before")), "a", batchWait)
		router.onNextReply(store.Empty)
		during := w.wantServed(w.ask(router.Router, key("during")), "a", 2*batchWait)
		want(w, "a key that only the router remembers", w.ask(router.Router, key("before")).name(), before.name())

		other := w.replica(store)
		want(w, "it is in the store again", w.ask(other.Router, key("before")).name(), before.name())
		want(w, "so is the other", w.ask(other.Router, key("during")).name(), during.name())
	})
}

func TestAServerInPlayIsNeverMarked(t *testing.T) {
	for name, row := range map[string]struct {
		// answer has the router give out a server, in a way that the store will not know of.
		answer func(w *world, store *storetest.Memory, router *replica) answer
		reason string
	}{
		"the store is rolled back": {func(w *world, store *storetest.Memory, router *replica) answer {
			var snapshot storetest.Snapshot
			router.onNextReply(func() { snapshot = store.Snapshot() })
			defer func() { store.Restore(snapshot) }()
			return w.ask(router.Router)
		}, "cannot prove"},
		"the router loses the store before it answers": {func(w *world, _ *storetest.Memory, router *replica) answer {
			router.onNextReply(func() { router.store.SetState(storetest.Down) })
			return w.ask(router.Router)
		}, "may have it"},
		"the record of the attempt lands, and its confirmation is lost": {func(w *world, _ *storetest.Memory, router *replica) answer {
			router.store.SetState(storetest.LosingReplies)
			return w.ask(router.Router)
		}, "never showed"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a")
				store := storetest.NewMemory()
				router, _ := w.replica(store, unheard), w.replica(store)
				got := w.wantServed(row.answer(w, store, router), "a", time.Second)
				router.kill()
				w.pass(10 * time.Minute)
				want(w, "server", w.onlyAllocated(a).Name, got.name())
				want(w, "marked", len(markedIn(a)), 0)
				w.wantOrphan(w.reported()[0].State, row.reason)
			})
		})
	}
}

// After a failover, the old primary can go on telling other routers that the attempt is open.
func TestAnAttemptThatOutlivesAFailoverIsMadeUnfindable(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		store := storetest.NewMemory()
		router := w.replica(store)
		router.onNextReply(store.Failover)
		got := w.wantServed(w.ask(router.Router), "a", 0)
		want(w, "attempt label", w.onlyAllocated(a).Labels["allocrouter/attempt"], got.Attempts[0].ID+"-kept")
	})
}

func TestARouterThatWakesAfterItsLease(t *testing.T) {
	for name, row := range map[string]struct {
		pause          time.Duration
		marked, served int
	}{
		"before its server is marked": {9500 * time.Millisecond, 0, 1},
		"after its server is marked":  {30 * time.Second, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a")
				store := storetest.NewMemory()
				sleeper, _ := w.replica(store, patient, unheard), w.replica(store)
				sleeper.pauseAtNextReply(row.pause - 2*time.Second)
				got := w.wantServed(w.ask(sleeper.Router), "a", time.Minute)
				w.pass(10 * time.Minute)
				want(w, "marked and taken", [2]int{len(markedIn(a)), taken(a)}, [2]int{row.marked, row.served})
				for _, name := range markedIn(a) {
					want(w, "the caller got the marked one", name == got.name(), false)
				}
			})
		})
	}
}

func TestARouterThatWakesAgreesWithTheOneThatTookItsKey(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		store := storetest.NewMemory()
		sleeper, other := w.replica(store, patient), w.replica(store)
		sleeper.pauseAtNextReply(20 * time.Second)
		first := w.start(func() answer { return w.ask(sleeper.Router, key("m")) })
		w.pass(time.Second)
		second := w.wantServed(w.ask(other.Router, key("m")), "a", 10*time.Second)
		want(w, "server", w.wantServed(first(), "a", time.Minute).name(), second.name())
		w.pass(10 * time.Minute)
		want(w, "taken", taken(a), 1)
		want(w, "marked or reported", len(markedIn(a))+len(w.reported()), 0)
	})
}

// The mark that a router clears from a reused server may be another router's, for this very attempt.
func TestAServerThatHadAMarkNeedsTheStoresProof(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(allocatortest.WithServers(0))
		a.AddServers(1, allocatortest.GameServer{Labels: map[string]string{"allocrouter/orphan": "true"}})
		router := w.replica(storetest.NewMemory())
		router.onNextReply(func() { router.store.SetState(storetest.Down) })
		w.wantServed(w.ask(router.Router), "b", time.Second)
	})
}

// A write that timed out may have landed, and then a repeat of the key is given the server.
func TestAServerThatTheStoreMayHaveGivenIsNotMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		store := storetest.NewMemory()
		router, other := w.replica(store), w.replica(store)
		router.onNextReply(func() {
			router.store.SetState(storetest.LosingReplies)
			a.SetDown(true)
		})
		want(w, "the first call failed", w.ask(router.Router, key("m")).err != nil, true)
		w.wantServed(w.ask(other.Router, key("m")), "a", 0)
		a.SetDown(false)
		w.pass(10 * time.Minute)
		want(w, "marked", len(markedIn(a)), 0)
	})
}

func TestARouterThatHasLostItsKeyTakesNothing(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		for _, firstIsFull := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", the first cluster is full: ", firstIsFull), func(t *testing.T) {
				inWorld(t, func(w *world) {
					a, b := w.pair()
					a.SetFull(firstIsFull)
					store := storetest.NewMemory()
					sleeper, other := w.replica(store, patient), w.replica(store)
					sleeper.pauseAtNextReply(20 * time.Second)
					first := w.start(func() answer { return ask(w.Context(), sleeper.Router, req, key("m")) })
					w.pass(time.Second)
					a.SetDown(true) // so the other router cannot find what the first took
					second := w.wantServed(ask(w.Context(), other.Router, req, key("m")), "b", 15*time.Second)
					a.SetDown(false)
					want(w, "server", w.wantServed(first(), "b", time.Minute).name(), second.name())
					want(w, "taken in the second cluster", taken(b), 1)
				})
			})
		}
	}
}

func TestARouterThatHasLostItsKeyLeavesItsServerToBeMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, _ := w.pair(tap.option())
		store := storetest.NewMemory()
		sleeper, other := w.replica(store, patient), w.replica(store)
		sleeper.pauseAtNextReply(20 * time.Second)
		first := w.start(func() answer { return w.ask(sleeper.Router, key("m")) })
		w.pass(time.Second)
		tap.failWith(codes.PermissionDenied, "no lookups until the sleeper wakes")
		time.AfterFunc(21*time.Second-time.Millisecond, func() { tap.run(nil) })
		w.wantServed(w.ask(other.Router, key("m")), "b", 15*time.Second)
		w.wantServed(first(), "b", time.Minute)
		w.pass(10 * time.Minute)
		want(w, "marked", len(markedIn(a)), 1)
	})
}

func TestAClaimThatARollbackBringsBackIsNotWaitedOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		store := storetest.NewMemory()
		router, other := w.replica(store), w.replica(store)
		var snapshot storetest.Snapshot
		router.onNextReply(func() { snapshot = store.Snapshot() })
		first := w.wantServed(w.ask(router.Router, key("m")), "a", 0)
		store.Restore(snapshot)
		want(w, "server", w.wantServed(w.ask(other.Router, key("m")), "a", 2*time.Second).name(), first.name())
	})
}

func TestARouterThatLosesTheStoreKeepsAServerThatItsKeyHasReachedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router, withoutStore := w.replica(storetest.NewMemory()), w.router()
		router.onNextReply(func() {
			router.store.SetState(storetest.Down)
			w.ask(withoutStore, key("m"))
		})
		w.wantServed(w.ask(router.Router, key("m"), allocator.AtMostOnce()), "a", time.Second)
		want(w, "taken", taken(a), 1)
	})
}
