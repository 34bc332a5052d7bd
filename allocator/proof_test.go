package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// These tests are of what a router may conclude. A lookup that misses proves
// nothing, since Agones hides a server from the rest of the batch that got it.

func TestFindsAtOnceAfterAStoreRestartLoseNoKey(t *testing.T) {
	const keys = 20
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		memory := seasonedStore()
		routers := []*replica{w.replica(memory), w.replica(memory), w.replica(memory)}
		given := w.askAtOnce(keys, func(i int) answer { return w.ask(routers[0].Router, key(fmt.Sprint(i))) })
		memory.Failover()

		found := w.askAtOnce(3*keys, func(i int) answer { return w.find(routers[i%3].Router, "", fmt.Sprint(i/3)) })
		for i, got := range found {
			want(w, "found", got.name(), given[i/3].name())
		}
		w.pass(5 * time.Second)

		calls := a.Calls()
		for i := range 3 * keys {
			want(w, "found again", w.find(routers[i%3].Router, "", fmt.Sprint(i/3)).name(), given[i/3].name())
		}
		want(w, "requests for Finds after one good check", a.Calls()-calls, 0)
		for i := range keys {
			want(w, "repeated", w.ask(routers[1].Router, key(fmt.Sprint(i))).name(), given[i].name())
		}
		want(w, "servers taken", taken(a), keys)
	})
}

func TestAReleaseThatBackfillsHideLosesNoKey(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		a := w.cluster("a", batches, requests.option())
		memory := seasonedStore()
		router, backfiller := w.replica(memory), w.replica(memory)
		match := w.wantServed(w.ask(router.Router, key("m")), "a", time.Second)

		// Every batch has a backfill at its head.
		requests.run(func(req *request, serve func() (any, error)) (any, error) {
			if len(req.GetLists()) == 0 {
				time.Sleep(10 * time.Millisecond)
			}
			return serve()
		})
		ctx, stop := context.WithCancel(w.Context())
		var backfills sync.WaitGroup
		backfills.Go(func() {
			for ctx.Err() == nil {
				ask(w.Context(), backfiller.Router, backfillRequest("ann"))
			}
		})
		w.pass(time.Second)
		err := w.release(router.Router, allocator.ByKey("", "m")).err
		stop()
		backfills.Wait()

		if !errors.Is(err, allocator.ErrShared) && !errors.Is(err, allocator.ErrUnavailable) {
			w.Errorf("Release: %v; want ErrShared or ErrUnavailable", err)
		}
		want(w, "the key's server", w.ask(backfiller.Router, key("m")).name(), match.name())
		want(w, "servers taken", taken(a), 1)
		want(w, "marked", len(markedIn(a)), 0)
	})
}

func TestReleaseReportsSuccessOnlyForWhatItDid(t *testing.T) {
	marks := func(req *request) bool { return req.GetMetadata().GetLabels()["allocrouter/orphan"] == "true" }
	for name, beforeTheMark := range map[string]func(a *allocatortest.Cluster, server string){
		"the cluster goes down": func(a *allocatortest.Cluster, _ string) { a.SetDown(true) },
		"the match ends":        (*allocatortest.Cluster).ReturnToReady,
		"the server crashes":    (*allocatortest.Cluster).Crash,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var requests tap
				a := w.cluster("a", batches, requests.option())
				router := w.replica(seasonedStore())
				server := w.wantServed(w.ask(router.Router, key("m")), "a", time.Second).name()
				requests.run(func(req *request, serve func() (any, error)) (any, error) {
					if !marks(req) {
						return serve()
					}
					beforeTheMark(a, server)
					return nil, status.Error(codes.ResourceExhausted, wire.NoServerMessage)
				})
				if err := w.release(router.Router, allocator.ByKey("", "m")).err; err == nil {
					w.Errorf("Release succeeded, with %v marked", markedIn(a))
				}
			})
		})
	}
}

// Agones' own retry leaves one attempt's labels on two servers.
func TestAReleaseThatSucceedsHasMarkedItsOwnServerAndNotATwin(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		router := w.router()
		a.FailUpdates(1, time.Second)
		given := w.wantServed(w.ask(router, key("m")), "a", 2*time.Second)
		want(w, "servers taken", taken(a), 2)
		w.pass(5 * time.Second)

		err := w.release(router, allocator.ByKey("", "m")).err
		gs, _ := a.Server(given.name())
		want(w, fmt.Sprintf("marked after the result %v", err), gs.Labels["allocrouter/orphan"] == "true", err == nil)
		if err != nil {
			want(w, "the server of the key that was not released", w.find(router, "", "m").name(), given.name())
		}
	})
}

func TestAnEmptyKeyIsInvalid(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		for _, router := range []*allocator.Router{w.router(), w.replica(storetest.NewMemory()).Router} {
			w.wantError(w.ask(router, key("")), allocator.ErrInvalidRequest, codes.InvalidArgument, "key")
			overTheWire := allocator.OutgoingContext(w.Context(), key(""))
			w.wantError(ask(overTheWire, router, &request{}), allocator.ErrInvalidRequest, codes.InvalidArgument, "key")
		}
		want(w, "requests", a.Calls(), 0)
	})
}

// A repeat finds its key's server, Agones takes that update for failed and allocates another, and the reply is lost.
func TestASearchMarksTheOrphanAndNotTheMatchThatHasItsLabelToo(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		match := w.wantServed(w.ask(w.router(), key("m")), "a", time.Second)
		a.FailUpdates(1, 3*time.Second)
		a.SetDelay(time.Minute)
		other := w.router()
		w.askWithin(1500*time.Millisecond, other, key("m"))
		want(w, "servers taken", taken(a), 2)
		a.SetDelay(2 * time.Second) // so the search sees only the orphan, and its mark sees both
		w.pass(time.Minute)
		want(w, "the match is marked", slices.Contains(markedIn(a), match.name()), false)
		want(w, "marked", len(markedIn(a)), 1)
	})
}

// leaveBeforeTheReply has the cluster take a server for the key "m", which the router must then search for.
func (w *world) leaveBeforeTheReply(c *allocatortest.Cluster, router *allocator.Router) {
	c.SetDelay(time.Second)
	w.askWithin(100*time.Millisecond, router, key("m"))
	c.SetDelay(0)
}

func TestAServerThatFindShowedIsNotGivenBackAsAnOrphan(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithDirect())
		other := w.router()
		w.leaveBeforeTheReply(a, w.router())
		w.wantServed(w.find(other, "", "m"), "a", 0)
		w.pass(time.Minute)
		want(w, "servers in play", taken(a), 1)
	})
}

func TestAServerThatFindShowedIsNotMarkedThroughAgones(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithDirect())
		other := w.router()
		w.leaveBeforeTheReply(a, w.router())
		w.pass(100 * time.Millisecond)
		w.wantServed(w.find(other, "", "m"), "a", 0)
		a.SetDirect(false)
		w.pass(time.Minute)
		want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
	})
}

func TestARoomThatAgonesFoundAgainIsGivenBackAndNotTheNextOne(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithDirect())
		router := w.router()
		for _, name := range []string{"ann", "bob"} {
			req := roomRequest()
			req.Lists = addPlayer(name)
			w.wantServed(ask(w.Context(), router, req, key(name)), "a", 0)
		}
		a.SetDirect(false)
		req := roomRequest()
		req.Lists = addPlayer("ann")
		again := w.wantServed(ask(w.Context(), w.router(), req, key("ann")), "a", time.Second)

		a.SetDirect(true)
		want(w, "error", w.release(w.router(), allocator.ByReply(again.server)).err, nil)
		want(w, "players", fmt.Sprint(w.onlyAllocated(a).Lists["players"].Values), "[bob]")
	})
}

func TestAServerThatWasReleasedByAMarkIsNotFoundRunning(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithDirect())
		given := w.wantServed(w.ask(w.router(), key("m")), "a", 0)
		a.SetDirect(false)
		want(w, "error", w.release(w.router(), allocator.ByReply(given.server)).err, nil)
		a.SetDirect(true)
		w.wantError(w.find(w.router(), "", "m"), allocator.ErrNotFound, codes.NotFound)
	})
}

func TestARoomThatLandsAfterItsKeyHasAnotherIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		a := w.cluster("a", allocatortest.WithDirect(), requests.option())
		router := w.replica(seasonedStore())
		requests.landLate(500 * time.Millisecond)
		ask(w.Context(), router.Router, roomRequest(), key("m"), allocator.AtMostOnce())
		w.wantServed(ask(w.Context(), router.Router, roomRequest(), key("m")), "a", 0)
		w.pass(600 * time.Millisecond)
		a.AllocateAsOtherClient(backfillRequest("ann")) // so the late room cannot be given back
		w.pass(time.Minute)
		want(w, "rooms", taken(a), 2)
		w.wantOrphan(allocator.OrphanUnmarked, "a caller may have it")
	})
}

func TestATicketsServerThatNobodyCanCollectIsReported(t *testing.T) {
	serveTicket := func(w *world, opts ...allocator.Option) *allocator.Router {
		a := w.cluster("a", noServers)
		router := w.router(opts...)
		want(w, "pending", errors.Is(w.ask(router, key("m"), allocator.Async(), waitLong).err, allocator.ErrPending), true)
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(5 * time.Second)
		want(w, "servers taken", taken(a), 1)
		return router
	}
	t.Run("its router closes, with no store", func(t *testing.T) {
		inWorld(t, func(w *world) {
			serveTicket(w).Close()
			w.wantOrphan(allocator.OrphanUnmarked, "closed")
		})
	})
	t.Run("the store is flushed", func(t *testing.T) {
		inWorld(t, func(w *world) {
			memory := seasonedStore()
			serveTicket(w, allocator.WithStore(memory))
			memory.Empty()
			w.pass(2 * time.Minute)
			w.wantOrphan(allocator.OrphanUnmarked, "cannot prove")
		})
	})
}

func TestATicketThatTwoRoutersServedWithoutTheStoreLeavesNoServerBehind(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers, batches)
		memory := seasonedStore()
		routers := []*replica{w.replica(memory), w.replica(memory)}
		memory.SetState(storetest.Down)
		for _, r := range routers {
			w.ask(r.Router, key("m"), allocator.Async(), waitLong)
		}
		a.SetHung(true) // so that both ask in one batch, and neither finds the other's server by the key
		w.pass(time.Second)
		a.AddServers(2, allocatortest.GameServer{})
		a.SetHung(false)
		w.pass(5 * time.Second)
		want(w, "servers taken", taken(a), 2)

		memory.SetState(storetest.Up)
		w.pass(5 * time.Second)
		given := w.wantServed(w.find(routers[0].Router, "", "m"), "a", 2*time.Second)
		w.pass(2 * time.Minute)
		want(w, "the orphan is the key's server", w.wantOrphan(allocator.OrphanMarked, "").Server.GetGameServerName() == given.name(), false)
	})
}
