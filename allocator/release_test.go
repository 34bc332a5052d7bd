package allocator_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

func (w *world) release(router *allocator.Router, ref allocator.ServerRef) answer {
	return answer{err: router.Release(w.Context(), ref)}
}

func (w *world) find(router *allocator.Router, namespace, key string) answer {
	found, err := router.Find(w.Context(), namespace, key)
	return answer{Report: allocator.Report{Cluster: found.Cluster}, server: found.Server, err: err}
}

func TestFindAllocatesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		store := storetest.NewMemory()
		alone, first, second := w.router(), w.replica(store), w.replica(store)
		own, shared := w.ask(alone, key("own")), w.ask(first.Router, key("shared"))
		want(w, "from memory", w.wantServed(w.find(alone, "", "own"), "a", 0).name(), own.name())
		want(w, "from the store", w.wantServed(w.find(second.Router, "default", "shared"), "a", 0).name(), shared.name())
		w.wantError(w.find(alone, "", "shared"), allocator.ErrNotFound, codes.NotFound)
		w.wantError(w.find(second.Router, "other", "shared"), allocator.ErrNotFound, codes.NotFound)
		want(w, "calls", a.Calls(), 2)

		store.SetState(storetest.Down)
		w.wantError(w.find(w.replica(store).Router, "", "shared"), allocator.ErrUnavailable, codes.Unavailable, "store")
		w.wantServed(w.find(first.Router, "", "shared"), "a", 0)
	})
}

func TestAReleasedKeyGetsANewServer(t *testing.T) {
	refs := map[string]func(answer) allocator.ServerRef{
		"by key":   func(answer) allocator.ServerRef { return allocator.ByKey("", "m") },
		"by reply": func(a answer) allocator.ServerRef { return allocator.ByReply(a.server) },
	}
	for name, ref := range refs {
		for _, withStore := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/store=", withStore), func(t *testing.T) {
				inWorld(t, func(w *world) {
					a := w.cluster("a", batches)
					router := w.router()
					releaser := router
					if withStore {
						store := storetest.NewMemory()
						router, releaser = w.replica(store).Router, w.replica(store).Router
					}
					first := w.ask(router, key("m"))
					want(w, "error", w.release(releaser, ref(first)).err, nil)
					want(w, "marked", fmt.Sprint(markedIn(a)), fmt.Sprint([]string{first.name()}))
					w.wantError(w.find(router, "", "m"), allocator.ErrNotFound, codes.NotFound)

					second := w.wantServed(ask(w.Context(), router, fromFleet("arena"), key("m")), "a", batchWait)
					want(w, "the same server", second.name() == first.name(), false)
					want(w, "releasing the first again", w.release(releaser, allocator.ByReply(first.server)).err, nil)
					want(w, "the key keeps the second", w.find(router, "", "m").name(), second.name())
					want(w, "marked", len(markedIn(a)), 1)
					want(w, "orphans", len(w.reported()), 0)
				})
			})
		}
	}
}

func TestReleaseOfAReplyWithoutAKey(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		got, ended := w.ask(w.router()), w.ask(w.router())
		a.Release(ended.name())
		router := w.router()
		want(w, "error", w.release(router, allocator.ByReply(got.server)).err, nil)
		want(w, "marked", fmt.Sprint(markedIn(a)), fmt.Sprint([]string{got.name()}))
		w.wantError(w.release(router, allocator.ByReply(ended.server)), allocator.ErrNotFound, codes.NotFound, ended.name())
		w.wantError(w.release(router, allocator.ByKey("", "unknown")), allocator.ErrNotFound, codes.NotFound)
		w.wantError(w.release(router, allocator.ServerRef{}), allocator.ErrInvalidRequest, codes.InvalidArgument, "allocrouter/attempt")
	})
}

func TestReleaseOfAServerThatIsNotShownKeepsItsKey(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router := w.router()
		server := w.ask(router, key("m")).name()
		a.Release(server)
		w.wantError(w.release(router, allocator.ByKey("", "m")), allocator.ErrNotFound, codes.NotFound, "has ended", "use a new key")
		want(w, "the key's server", w.find(router, "", "m").name(), server)
	})
}

func TestASharedServerIsNeverReleased(t *testing.T) {
	for name, allocate := range map[string]func(*world, *allocator.Router) answer{
		"a room":           func(w *world, r *allocator.Router) answer { return ask(w.Context(), r, roomRequest()) },
		"a room for a key": func(w *world, r *allocator.Router) answer { return ask(w.Context(), r, roomRequest(), key("m")) },
		"a match that another has joined": func(w *world, r *allocator.Router) answer {
			defer ask(w.Context(), r, roomRequest(), key("other"))
			return w.ask(r, key("m"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a")
				router := w.router()
				refused := w.release(router, allocator.ByReply(allocate(w, router).server))
				w.wantError(refused, allocator.ErrShared, codes.FailedPrecondition, "fix: give back only this match's part")
				want(w, "marked", len(markedIn(a)), 0)
			})
		})
	}
}

func TestReleaseLeavesAServerThatWentOnToAnotherMatch(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(1))
		router := w.router()
		first := w.ask(router, key("first"))
		reused := w.onlyAllocated(a)
		a.Release(reused.Name)
		reused.Allocated = false
		a.AddServers(1, reused)
		first.server.GameServerName = w.wantServed(w.ask(router, key("second")), "a", 0).name() // the fake has renamed it
		w.wantError(w.release(router, allocator.ByReply(first.server)), allocator.ErrNotFound, codes.NotFound, "has ended")
		want(w, "marked", len(markedIn(a)), 0)
	})
}

func TestNothingIsMarkedThatAKeyMayStillBeGiven(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		store := storetest.NewMemory()
		router := w.replica(store)
		got := w.ask(router.Router, key("m"))

		store.SetState(storetest.Down)
		w.wantError(w.release(router.Router, allocator.ByReply(got.server)), allocator.ErrUnavailable, codes.Unavailable, "store")
		store.SetState(storetest.Up)
		w.pass(2 * time.Second)
		a.SetDown(true)
		w.wantError(w.release(router.Router, allocator.ByKey("", "m")), allocator.ErrUnavailable, codes.Unavailable, `cluster "a"`)
		want(w, "marked", len(markedIn(a)), 0)
		want(w, "the key's server", w.find(router.Router, "", "m").name(), got.name())
	})
}

func TestAReleasedServerIsNotGivenOutWhenTheStoreForgets(t *testing.T) {
	for name, forget := range map[string]func(*storetest.Memory, storetest.Snapshot){
		"rolled back": (*storetest.Memory).Restore,
		"emptied":     func(m *storetest.Memory, _ storetest.Snapshot) { m.Empty() },
		"down":        func(m *storetest.Memory, _ storetest.Snapshot) { m.SetState(storetest.Down) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.cluster("a")
				store := storetest.NewMemory()
				router := w.replica(store)
				first := w.ask(router.Router, key("m"))
				before := store.Snapshot()
				want(w, "error", w.release(w.replica(store).Router, allocator.ByKey("", "m")).err, nil)
				forget(store, before)
				want(w, "the released server", w.wantServed(w.ask(router.Router, key("m")), "a", time.Second).name() == first.name(), false)
			})
		})
	}
}

func TestAServerThatWasReleasedBeforeAnotherIsNotGivenOut(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		store := storetest.NewMemory()
		router, other := w.replica(store), w.replica(store)
		w.wantServed(w.ask(router.Router, key("m")), "a", 0)
		want(w, "error", w.release(other.Router, allocator.ByKey("", "m")).err, nil)
		w.wantServed(w.ask(other.Router, key("m")), "a", 0)
		want(w, "error", w.release(other.Router, allocator.ByKey("", "m")).err, nil)
		a.SetDown(true)
		w.wantServed(w.ask(router.Router, key("m")), "b", 2*time.Second)
	})
}

func TestAMissCostsARepeatLittleWhileTheStoreIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		store := storetest.NewMemory()
		router := w.replica(store)
		store.SetState(storetest.Down)
		first := w.wantServed(w.ask(router.Router, key("m")), "a", time.Second)
		a.Release(first.name())
		again := w.wantServed(w.ask(router.Router, key("m")), "a", 3*time.Second)
		want(w, "server", again.name(), first.name())
	})
}

func TestALateWriteDoesNotBringAReleasedServerBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		store := storetest.NewMemory()
		late, other := w.replica(store), w.replica(store)
		late.store.SetState(storetest.Down)
		first := w.wantServed(w.ask(late.Router, key("m")), "a", 0)
		want(w, "error", w.release(other.Router, allocator.ByReply(first.server)).err, nil)
		second := w.wantServed(w.ask(other.Router, key("m")), "a", 0)
		want(w, "error", w.release(other.Router, allocator.ByReply(second.server)).err, nil)
		late.store.SetState(storetest.Up)
		w.pass(10 * time.Second)
		want(w, "replayed", w.wantServed(w.ask(other.Router, key("m")), "a", time.Second).Replayed, false)
	})
}

func TestAReleaseThatIsCutShortGoesOnInTheBackground(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router := w.replica(storetest.NewMemory())
		w.ask(router.Router, key("m"))
		router.onNextReply(func() { a.SetDown(true) })
		w.wantError(w.release(router.Router, allocator.ByKey("", "m")), allocator.ErrUnavailable, codes.Unavailable, "may not have been released")
		a.SetDown(false)
		w.pass(time.Minute)
		want(w, "marked", len(markedIn(a)), 1)
	})
}

func TestAReleaseOutlivesItsRouter(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		store := storetest.NewMemory()
		doomed := w.replica(store, unheard)
		w.replica(store)
		got := w.ask(doomed.Router, key("m"))

		// It dies once it has located the server and forgotten the key, and its mark never arrives.
		doomed.onNextReply(func() {
			time.AfterFunc(time.Millisecond, func() {
				doomed.kill()
				a.SetDown(true)
			})
		})
		w.wantError(w.release(doomed.Router, allocator.ByKey("", "m")), allocator.ErrUnavailable, codes.Unavailable)
		w.pass(time.Second)
		a.SetDown(false)
		w.pass(30 * time.Second)
		want(w, "marked", fmt.Sprint(markedIn(a)), fmt.Sprint([]string{got.name()}))
	})
}

func TestAServerThatItsReleaseCouldNotKnowOfIsReported(t *testing.T) {
	for name, req := range map[string]*request{"a server": {}, "a room": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", batches)
				memory := seasonedStore()
				cutOff, other := w.replica(memory), w.replica(memory)
				cutOff.store.SetState(storetest.Down)
				got := w.wantServed(ask(w.Context(), cutOff.Router, req, key("m")), "a", 2*time.Second)

				a.SetDown(true)
				repeat := w.start(func() answer { return ask(w.Context(), other.Router, req, key("m")) })
				w.pass(100 * time.Millisecond)
				want(w, "error", w.release(other.Router, allocator.ByKey("", "m")).err, nil)
				w.wantError(repeat(), allocator.ErrCanceled, codes.Canceled)

				cutOff.store.SetState(storetest.Up)
				w.pass(5 * time.Second)
				orphan := w.wantOrphan(allocator.OrphanUnmarked, "its key was released")
				want(w, "its server", orphan.Server.GetGameServerName(), got.name())
				want(w, "marked", len(markedIn(a)), 0)
			})
		})
	}
}

func TestAReleaseThatMarksTheTwinOfItsServerDoesNotSucceed(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(2))
		router := w.replica(seasonedStore())
		a.FailUpdates(1, time.Minute)
		got := w.wantServed(w.ask(router.Router), "a", time.Second)
		want(w, "servers with its attempt", len(a.Allocated()), 2)

		w.pass(time.Minute - time.Second)
		router.onNextReply(func() { time.Sleep(2 * time.Second) }) // the twin comes out of hiding between the lookup and the mark
		err := w.release(router.Router, allocator.ByReply(got.server)).err
		want(w, "marked", len(markedIn(a)), 1)
		want(w, "the twin was marked", markedIn(a)[0] != got.name(), true)
		w.wantError(answer{err: err}, allocator.ErrUnavailable, codes.Unavailable, "another server has the same attempt label")
	})
}

func TestAServerWhoseReleaseTheStoreHasLostIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		oldPrimary, newPrimary := seasonedStore(), storetest.NewMemory()
		newPrimary.Failover()
		moving := new(movingStore)
		moving.Store(oldPrimary)
		releaser := w.router(allocator.WithStore(moving))
		got := w.wantServed(w.ask(w.replica(newPrimary).Router, key("m")), "a", 2*time.Second)

		a.SetDown(true)
		repeat := w.start(func() answer { return w.ask(releaser, key("m")) })
		w.pass(100 * time.Millisecond)
		want(w, "error", w.release(releaser, allocator.ByKey("", "m")).err, nil)
		w.wantError(repeat(), allocator.ErrCanceled, codes.Canceled)

		moving.Store(newPrimary)
		w.find(releaser, "", "m")
		want(w, "reported", w.wantOrphan(allocator.OrphanUnmarked, "its key was released").Server.GetGameServerName(), got.name())
	})
}
