package allocator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// These tests are of servers that return to Ready, and keep their labels for their next match.

// matchLength is well inside every key's lifetime.
const matchLength = time.Minute

// seasonedStore has lost nothing for longer than any key lives.
func seasonedStore() *storetest.Memory {
	memory := storetest.NewMemory()
	memory.SetWholeFor(24 * time.Hour)
	return memory
}

// withOneServer runs test on a cluster of one server: without a store, where
// both routers are the same, and with a store that two routers share.
func withOneServer(t *testing.T, test func(w *world, a *allocatortest.Cluster, router, other *allocator.Router)) {
	t.Run("no store", func(t *testing.T) {
		inWorld(t, func(w *world) {
			a := w.cluster("a", batches, allocatortest.WithServers(1))
			router := w.router()
			test(w, a, router, router)
		})
	})
	t.Run("a store", func(t *testing.T) {
		inWorld(t, func(w *world) {
			a := w.cluster("a", batches, allocatortest.WithServers(1))
			memory := seasonedStore()
			test(w, a, w.replica(memory).Router, w.replica(memory).Router)
		})
	})
}

// playOut lets a match run, and returns its server to Ready.
func (w *world) playOut(c *allocatortest.Cluster, server string) {
	w.pass(matchLength)
	c.ReturnToReady(server)
	w.pass(3 * time.Second) // the reaper tells matches apart by whole seconds
}

func (w *world) takeAsOtherClient(c *allocatortest.Cluster) {
	w.Helper()
	if _, ok := c.AllocateAsOtherClient(nil); !ok {
		w.Fatal("the other client got no server")
	}
}

func (w *world) wantReapable(c *allocatortest.Cluster, names ...string) {
	w.Helper()
	var got []string
	for _, gs := range c.Reapable() {
		got = append(got, gs.Name)
	}
	want(w, "what the reaper would delete", fmt.Sprint(got), fmt.Sprint(names))
}

// wantSpared checks that each mark says which allocation it is for, and that the reaper acts on none.
func (w *world) wantSpared(c *allocatortest.Cluster) {
	w.Helper()
	w.wantReapable(c)
	for _, name := range markedIn(c) {
		gs, _ := c.Server(name)
		want(w, "the mark is dated", gs.Annotations["allocrouter/allocated-at"] != "", true)
	}
}

func (w *world) wantEnded(got answer) {
	w.Helper()
	if _, typed := errors.AsType[*allocator.Error](got.err); !typed || !errors.Is(got.err, allocator.ErrEnded) || got.server != nil {
		w.Fatalf("got %q and %v, want ErrEnded", got.name(), got.err)
	}
	want(w, "reason", wire.ReasonOf(status.Convert(got.err)), "ENDED")
}

func TestReleasingAnOldKeySparesAnotherClientsMatch(t *testing.T) {
	for name, ref := range map[string]func(answer) allocator.ServerRef{
		"by key":   func(answer) allocator.ServerRef { return allocator.ByKey("", "old") },
		"by reply": func(a answer) allocator.ServerRef { return allocator.ByReply(a.server) },
	} {
		t.Run(name, func(t *testing.T) {
			withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
				old := w.wantServed(w.ask(router, key("old")), "a", 2*time.Second)
				w.playOut(a, old.name())
				w.takeAsOtherClient(a)

				w.release(other, ref(old)) // through Agones, it cannot tell whose match this is
				w.pass(time.Minute)
				w.wantSpared(a)
				w.wantError(w.find(router, "", "old"), allocator.ErrNotFound, codes.NotFound)
			})
		})
	}
}

func TestAMarkDoesNotOutliveItsMatch(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
		released := w.wantServed(w.ask(router, key("m")), "a", 2*time.Second)
		want(w, "error", w.release(other, allocator.ByKey("", "m")).err, nil)
		w.wantReapable(a, released.name())

		w.playOut(a, released.name())
		w.takeAsOtherClient(a)
		w.wantSpared(a)
		w.release(other, allocator.ByReply(released.server))
		w.pass(time.Minute)
		w.wantSpared(a)
	})
}

func TestAnOrphanOnAReusedServerIsStillReaped(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, _ *allocator.Router) {
		server := w.wantServed(w.ask(router, key("first")), "a", 2*time.Second).name()
		w.playOut(a, server)

		a.SetDelay(5 * time.Second)
		if left := w.askWithin(2*time.Second, router); left.err == nil {
			w.Fatal("the caller did not leave")
		}
		a.SetDelay(0)
		w.pass(time.Minute)
		w.wantReapable(a, server)
	})
}

func TestASearchThatComesLateSparesAnotherClientsMatch(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, _ *allocator.Router) {
		a.SetDelay(5 * time.Second)
		time.AfterFunc(time.Second, func() { a.SetDown(true) })
		w.askWithin(2*time.Second, router)
		w.playOut(a, w.onlyAllocated(a).Name) // nobody came, so the game gave up
		w.takeAsOtherClient(a)

		a.SetDelay(0)
		a.SetDown(false)
		w.pass(5 * time.Minute)
		w.wantSpared(a)
	})
}

func TestClearingOldLabelsLeavesAMatchItsOwnDate(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, _ *allocator.Router) {
		server := w.wantServed(w.ask(router, key("old")), "a", 2*time.Second).name()
		w.playOut(a, server)
		began := time.Now()
		given := w.wantServed(w.ask(router), "a", 2*time.Second)
		dated, _ := time.Parse(time.RFC3339Nano, given.server.GetMetadata().GetAnnotations()["agones.dev/last-allocated"])
		want(w, "the old key", given.server.GetMetadata().GetLabels()["allocrouter/key"], "")
		want(w, "it is dated by the first batch", dated.After(began) && dated.Sub(began) <= batchWait, true)
	})
}

func TestAKeyWhoseServerWentToAnotherKeyHasEnded(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
		server := w.wantServed(w.ask(router, key("A")), "a", 2*time.Second).name()
		want(w, "a repeat while A runs is a replay", w.ask(other, key("A")).Replayed, true)
		w.playOut(a, server)
		want(w, "B's server", w.ask(other, key("B")).name(), server)
		a.AddServers(1, allocatortest.GameServer{})

		for _, through := range []*allocator.Router{router, other} {
			w.wantEnded(w.ask(through, key("A")))
			w.wantEnded(w.find(through, "", "A"))
		}
		want(w, "servers taken", taken(a), 1)

		w.release(router, allocator.ByKey("", "A"))
		want(w, "marked", len(markedIn(a)), 0)
		want(w, "A's new server", w.ask(other, key("A")).name(), "a-2")
		want(w, "B's server", w.ask(router, key("B")).name(), server)
	})
}

func TestAKeyWhoseServerWentToACallWithoutAKeyHasEnded(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
		server := w.wantServed(w.ask(router, key("A")), "a", 2*time.Second).name()
		w.playOut(a, server)
		want(w, "the next match's server", w.ask(other).name(), server)
		w.wantEnded(w.ask(router, key("A")))
	})
}

func TestAKeyHasEndedThoughTheNextMatchsReplyWasLost(t *testing.T) {
	for name, loseReply := range map[string]func(*world, *allocatortest.Cluster, *allocator.Router){
		"and recovered": func(_ *world, a *allocatortest.Cluster, _ *allocator.Router) { a.LoseReplies(1) },
		"and reclaimed by a repeat": func(w *world, a *allocatortest.Cluster, router *allocator.Router) {
			a.SetDelay(5 * time.Second)
			w.askWithin(time.Second, router, key("B"))
			a.SetDelay(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
				server := w.wantServed(w.ask(router, key("A")), "a", 2*time.Second).name()
				w.playOut(a, server)
				loseReply(w, a, other)
				want(w, "B's server", w.ask(other, key("B")).name(), server)
				w.wantEnded(w.ask(router, key("A")))
			})
		})
	}
}

func TestABackfillDoesNotEndAKey(t *testing.T) {
	withOneServer(t, func(w *world, _ *allocatortest.Cluster, router, other *allocator.Router) {
		server := w.wantServed(w.ask(router, key("A")), "a", 2*time.Second).name()
		want(w, "the backfill's server", ask(w.Context(), other, backfillRequest("ann"), key("ann")).name(), server)
		want(w, "A's server", w.ask(router, key("A")).name(), server)
	})
}

func TestOnlyThisMatchsBackfillsMakeAServerShared(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
		server := w.wantServed(w.ask(router, key("first")), "a", 2*time.Second).name()
		w.wantServed(ask(w.Context(), router, backfillRequest("ann")), "a", 2*time.Second)
		w.wantServed(ask(w.Context(), router, backfillRequest("bob"), key("bob")), "a", 2*time.Second)
		w.playOut(a, server)

		w.wantServed(w.ask(router, key("second")), "a", 2*time.Second)
		want(w, "error", w.release(other, allocator.ByKey("", "second")).err, nil)
		w.wantReapable(a, server)
		w.playOut(a, server)

		w.wantServed(w.ask(router, key("third")), "a", 3*time.Second)
		w.wantServed(ask(w.Context(), router, backfillRequest("cat")), "a", 2*time.Second)
		w.wantError(w.release(other, allocator.ByKey("", "third")), allocator.ErrShared, codes.FailedPrecondition)
		w.wantSpared(a)
	})
}

func TestAReleasedKeyThatGetsTheSameServerAgainKeepsIt(t *testing.T) {
	withOneServer(t, func(w *world, a *allocatortest.Cluster, router, other *allocator.Router) {
		server := w.wantServed(w.ask(router, key("m")), "a", 2*time.Second).name()
		want(w, "error", w.release(router, allocator.ByKey("", "m")).err, nil)
		w.playOut(a, server)
		want(w, "the second match's server", w.ask(router, key("m")).name(), server)

		a.AddServers(5, allocatortest.GameServer{})
		want(w, "a repeat", w.ask(other, key("m")).name(), server)
		want(w, "Find", w.find(other, "", "m").name(), server)
		want(w, "servers taken", taken(a), 1)
		w.wantSpared(a)
	})
}

// dyingStore fails for good once it has stored a key's server.
type dyingStore struct{ *storetest.Client }

func (s dyingStore) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	now, swapped, err := s.Client.Swap(ctx, id, version, write)
	if swapped && bytes.Contains(write.Value, []byte(`"given"`)) {
		s.SetState(storetest.Down)
	}
	return now, swapped, err
}

func TestAReuseIsKnownAlthoughItsRouterDiesAsItAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, allocatortest.WithServers(1))
		memory := seasonedStore()
		router := w.replica(memory).Router
		w.playOut(a, w.ask(router, key("old")).name())

		w.ask(w.router(allocator.WithStore(dyingStore{memory.NewClient()})), key("new"))
		want(w, "replayed", w.wantServed(w.ask(router, key("new")), "a", time.Second).Replayed, true)
		w.wantEnded(w.ask(router, key("old")))
	})
}

func TestAReplyNamesItsOwnMatchAfterOldLabelsWereCleared(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(1))
		router, other := w.replica(seasonedStore()), w.router()
		old := w.ask(other, key("old"))
		w.release(other, allocator.ByReply(old.server))
		w.playOut(a, old.name())

		router.onNextReply(func() { ask(w.Context(), other, backfillRequest("ann")) })
		got := w.wantServed(w.ask(router.Router, key("new")), "a", 0)
		want(w, "its attempt", got.server.GetMetadata().GetLabels()["allocrouter/attempt"], got.Attempts[0].ID)
	})
}

func TestAServerThatWasRecoveredLateIsNotReapedUnderAnotherClient(t *testing.T) {
	inWorld(t, func(w *world) {
		var calls tap
		a := w.cluster("a", allocatortest.WithServers(1), calls.option())
		router := w.router(patient)
		calls.run(func(_ *request, serve func() (any, error)) (any, error) {
			calls.run(nil)
			_, _ = serve()
			time.Sleep(2 * matchLength)
			return nil, status.Error(codes.Unavailable, "upstream timed out")
		})
		late := w.start(func() answer { return w.ask(router, key("m")) })
		w.pass(time.Second)
		w.playOut(a, w.onlyAllocated(a).Name)
		w.takeAsOtherClient(a)

		want(w, "error", w.release(router, allocator.ByReply(w.wantServed(late(), "a", 3*matchLength).server)).err, nil)
		w.wantSpared(a)
	})
}

func TestALateClearingOfAMarkSendsNoKeyIntoTheNextMatch(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(1))
		router, other := w.replica(seasonedStore(), patient), w.router()
		old := w.ask(other, key("old"))
		w.release(other, allocator.ByReply(old.server))
		w.playOut(a, old.name())

		router.onNextReply(func() {
			a.ReturnToReady(old.name())
			w.ask(other, key("next"))
		})
		want(w, "the late call's server", w.ask(router.Router, key("late"), allocator.AtMostOnce()).name(), "")
		want(w, "its repeat's", w.ask(router.Router, key("late")).name(), "")
	})
}
