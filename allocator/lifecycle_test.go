package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// These tests are of clusters that run our own allocator.

var ours = allocatortest.WithDirect()

// routerPair returns two routers, which share a store or have none.
func (w *world) routerPair(withStore bool) (first, second *allocator.Router) {
	if !withStore {
		return w.router(), w.router()
	}
	memory := seasonedStore()
	return w.replica(memory).Router, w.replica(memory).Router
}

func withAndWithoutAStore(t *testing.T, test func(w *world, withStore bool)) {
	for _, withStore := range []bool{false, true} {
		t.Run(fmt.Sprint("store=", withStore), func(t *testing.T) { inWorld(t, func(w *world) { test(w, withStore) }) })
	}
}

func (w *world) server(c *allocatortest.Cluster, name string) allocatortest.GameServer {
	w.Helper()
	server, ok := c.Server(name)
	if !ok {
		w.Fatalf("%s has no server %q", c.Name(), name)
	}
	return server
}

func TestAMatchThatIsOverIsNeverGivenOutAgain(t *testing.T) {
	for name, end := range map[string]func(*allocatortest.Cluster, string){
		"crashed": (*allocatortest.Cluster).Crash, "shut down": (*allocatortest.Cluster).Release, "Ready": (*allocatortest.Cluster).ReturnToReady,
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutAStore(t, func(w *world, withStore bool) {
				a := w.cluster("a", ours)
				router, _ := w.routerPair(withStore)
				first := w.ask(router, key("m"))
				want(w, "unconfirmed while it runs", w.ask(router, key("m")).Unconfirmed, false)
				end(a, first.name())
				w.wantError(w.find(router, "", "m"), allocator.ErrEnded, codes.FailedPrecondition, first.name())
				a.SetDown(true) // what was seen is remembered
				w.wantError(w.ask(router, key("m")), allocator.ErrEnded, codes.FailedPrecondition)
				w.wantError(w.release(router, allocator.ByKey("", "m")), allocator.ErrNotFound, codes.NotFound, "free again")
				a.SetDown(false)
				w.pass(2 * time.Second)
				want(w, "replayed", w.wantServed(w.ask(router, key("m")), "a", 0).Replayed, false)
			})
		})
	}
}

func TestAKeyIsUnconfirmedUnlessOurAllocatorSaysThatItRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(ours)
		router := w.router()
		w.ask(router, key("ours"))
		w.ask(router, key("stock"), allocator.InCluster("b"))
		isUnconfirmed := func(key string) bool {
			found, err := router.Find(w.Context(), "", key)
			want(w, "error", err, nil)
			return found.Unconfirmed
		}
		want(w, "ours and Agones'", [2]bool{isUnconfirmed("ours"), isUnconfirmed("stock")}, [2]bool{false, true})
		a.SetHung(true)
		want(w, "while the cluster hangs", isUnconfirmed("ours"), true)
		want(w, "a repeat meanwhile", w.wantServed(w.ask(router, key("ours")), "a", time.Second).Unconfirmed, true)
	})
}

func TestFindShowsTheMatchAsItIsThroughAnyRouter(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a, b := w.cluster("a", ours, noServers), w.cluster("b", ours)
		first, second := w.routerPair(withStore)
		room := ask(w.Context(), first, roomRequest(), key("m"))
		ask(w.Context(), first, roomRequest())
		found := w.wantServed(w.find(second, "", "m"), "b", 0)
		want(w, "server", found.name(), room.name())
		want(w, "rooms", found.server.GetCounters()["rooms"].GetCount().GetValue(), 2)
		w.wantError(w.find(second, "", "other"), allocator.ErrNotFound, codes.NotFound)
		if !withStore {
			a.SetDown(true)
			w.wantError(w.find(second, "", "other"), allocator.ErrUnavailable, codes.Unavailable, `cluster "a"`)
		}
		want(w, "taken", taken(b), 2)
	})
}

func TestReleaseShutsAWholeServerDown(t *testing.T) {
	for name, req := range map[string]*request{"plain": {}, "with a roster": {Lists: addPlayer("ann")}} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutAStore(t, func(w *world, withStore bool) {
				a := w.cluster("a", ours)
				first, second := w.routerPair(withStore)
				match := ask(w.Context(), first, req, key("m"))
				want(w, "error", w.release(second, allocator.ByKey("", "m")).err, nil)
				want(w, "shut down", w.server(a, match.name()).Shutdown, true)
				w.wantError(w.find(first, "", "m"), allocator.ErrNotFound, codes.NotFound)

				next := w.wantServed(ask(w.Context(), first, req, key("m")), "a", 0)
				w.wantServed(ask(w.Context(), first, backfillRequest("bob")), "a", 0)
				w.wantError(w.release(second, allocator.ByReply(next.server)), allocator.ErrShared, codes.FailedPrecondition)
				want(w, "the joined match runs", w.server(a, next.name()).Allocated, true)
			})
		})
	}
}

func TestReleaseGivesBackExactlyOneRoomOnce(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", ours, allocatortest.WithServers(1))
		first, second := w.routerPair(withStore)
		var rooms []answer
		for i := range 10 {
			rooms = append(rooms, w.wantServed(ask(w.Context(), first, roomRequest(), key(fmt.Sprint(i))), "a", 0))
		}
		waiter := w.queueUp(first, 1, roomRequest())[0]
		released := time.Now()
		want(w, "error", w.release(second, allocator.ByKey("", "3")).err, nil)
		w.wantServed(waiter(), "a", time.Minute)
		want(w, "the waiter had it within 200 ms", time.Since(released) <= 200*time.Millisecond, true)

		want(w, "again", w.release(first, allocator.ByReply(rooms[3].server)).err, nil)
		want(w, "another", w.release(first, allocator.ByReply(rooms[4].server)).err, nil)
		want(w, "rooms", taken(a), 9)
		want(w, "replayed", w.wantServed(ask(w.Context(), first, roomRequest(), key("3")), "a", 0).Replayed, false)
		want(w, "the old reply", w.release(second, allocator.ByReply(rooms[3].server)).err, nil)
		want(w, "rooms", taken(a), 10)
		w.wantServed(w.find(first, "", "3"), "a", 0)
	})
}

func TestAnOrphanComesBackWithinSeconds(t *testing.T) {
	for name, req := range map[string]*request{"a server": {}, "a room": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", ours)
				router := w.router()
				w.wantServed(ask(w.Context(), router, req), "a", 0)
				a.SetDelay(300 * time.Millisecond)
				ctx, cancel := context.WithTimeout(w.Context(), 100*time.Millisecond)
				defer cancel()
				w.wantError(ask(ctx, router, req), allocator.ErrOutcomeUnknown, codes.DeadlineExceeded)
				w.pass(3 * time.Second)
				w.wantOrphan(allocator.OrphanReleased, "no caller")
				want(w, "taken", taken(a), 1)
			})
		})
	}
}

func TestALostRequestThatTookNothingIsSoonSettled(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		w.pair(ours, requests.option())
		router := w.router()
		requests.failWith(codes.Unavailable, "upstream reset")
		w.wantServed(w.ask(router), "b", 0)
		w.pass(25 * time.Second)
		want(w, "searches and reports", [2]int{router.Status().OrphanSearches, len(w.reported())}, [2]int{0, 0})
	})
}

func TestARoomThatACallerHasIsNeverGivenBack(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		memory := seasonedStore()
		router, _ := w.replica(memory, unheard), w.replica(memory)
		router.onNextReply(func() { router.store.SetState(storetest.Down) })
		w.wantServed(ask(w.Context(), router.Router, roomRequest()), "a", time.Second)
		router.kill()
		w.pass(time.Minute)
		want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, 1)
		w.wantOrphan(allocator.OrphanUnmarked, "may have it")
	})
}

func TestARoomThatCannotBeKeptIsNotGivenOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pair(ours, allocatortest.WithServiceInterceptor(answerWith(status.Error(codes.Unavailable, "the API server is frozen"))))
		router := w.replica(seasonedStore())
		router.onNextReply(func() { router.store.SetState(storetest.Down) })
		w.wantServed(ask(w.Context(), router.Router, roomRequest()), "b", time.Second)
	})
}

func TestWaitersAreWokenAndLeaveAFullClusterAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours, noServers)
		router := w.router()
		waiters := w.queueUp(router, 3, fromFleet("arena"))
		before := a.Calls()
		w.pass(time.Minute + 7*time.Second)
		wantBetween(w, "requests in a minute", a.Calls()-before, 1, 3)
		w.wantError(ask(w.Context(), router, fromFleet("arena")), allocator.ErrNoCapacity, codes.ResourceExhausted, "older calls wait")
		for _, waiter := range waiters[:2] {
			ready := time.Now()
			a.AddServers(1, allocatortest.GameServer{})
			w.wantServed(waiter(), "a", 2*time.Minute)
			want(w, "served within 100 ms", time.Since(ready) <= 100*time.Millisecond, true)
			w.pass(5 * time.Second)
		}

		a.SetDirect(false) // the line must poll again
		w.pass(5 * time.Second)
		ready := time.Now()
		a.AddServers(1, allocatortest.GameServer{})
		w.wantServed(waiters[2](), "a", 2*time.Minute)
		want(w, "served within a second", time.Since(ready) <= time.Second, true)
	})
}

// mutedStream drops what it receives while muted is set.
type mutedStream struct {
	grpc.ClientStream
	muted *atomic.Bool
}

func (s mutedStream) RecvMsg(message any) error {
	for {
		if err := s.ClientStream.RecvMsg(message); err != nil || !s.muted.Load() {
			return err
		}
	}
}

func TestASilentStreamIsNoticed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", ours)
		var muted atomic.Bool
		router := w.router(allocator.WithDialOptions(grpc.WithStreamInterceptor(func(
			ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, opts...)
			if muted.Load() {
				return stream, err
			}
			return mutedStream{stream, &muted}, err
		})))
		want(w, "fleets", len(router.Status().Capacity), 1)
		muted.Store(true)
		ask(w.Context(), router, &request{})
		w.pass(10 * time.Second)
		want(w, "Allocated while it is silent", router.Status().Capacity[0].Allocated, 0)
		w.pass(4 * time.Second)
		want(w, "Allocated on a new stream", router.Status().Capacity[0].Allocated, 1)
	})
}

func TestCapacityIsInTheStatusAndTheMetrics(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pair(ours, allocatortest.WithServers(3))
		option, read := w.meter()
		router := w.router(option)
		ask(w.Context(), router, roomRequest())
		w.pass(2 * time.Second)
		status := router.Status()
		fleet := status.Capacity[0]
		want(w, "fleet", fmt.Sprint(fleet.Cluster, fleet.Fleet, fleet.Ready, fleet.Allocated, fleet.FreeCounters["rooms"]), "aarena2 1 29")
		want(w, "direct", [2]bool{status.Clusters[0].Direct, status.Clusters[1].Direct}, [2]bool{true, false})
		want(w, "Ready", read()["allocrouter.fleet.servers{cluster=a,fleet=arena,namespace=default,state=ready}"], 2)
		want(w, "rooms", read()["allocrouter.fleet.free{cluster=a,fleet=arena,kind=counter,name=rooms,namespace=default}"], 29)
	})
}

func TestAFleetThatNoClusterHasIsNotCalledFull(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(ours)
		a.AddServers(0, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "asleep"}})
		router := w.router()
		reason := func(fleet string, opts ...grpc.CallOption) string {
			got := ask(w.Context(), router, fromFleet(fleet), opts...)
			w.wantError(got, allocator.ErrNoCapacity, codes.ResourceExhausted)
			failure, _ := errors.AsType[*allocator.Error](got.err)
			return failure.Reason()
		}
		want(w, "a typo", reason("areena", allocator.InCluster("a")), "NO_FLEET")
		want(w, "a fleet at zero", reason("asleep", allocator.InCluster("a")), "NO_CAPACITY")
		want(w, "Agones cannot tell", reason("areena"), "NO_CAPACITY")
	})
}

func TestBothKindsOfReplicaBehindOneAddress(t *testing.T) {
	for direct := range 2 {
		inWorld(t, func(w *world) {
			a := w.cluster("a", allocatortest.WithReplicas(2), allocatortest.WithDirect(direct))
			router := w.router()
			w.pass(2 * time.Second)
			want(w, "it has found ours", len(router.Status().Capacity), 1)
			match := w.wantServed(w.ask(router, key("m")), "a", time.Second)
			want(w, "found", w.find(router, "", "m").name(), match.name())
			want(w, "error", w.release(router, allocator.ByKey("", "m")).err, nil)
			want(w, "shut down or marked", w.server(a, match.name()).Shutdown || len(markedIn(a)) == 1, true)
		})
	}
}

func TestTheLocalAllocatorsCapacityNeedsNoPolicy(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours, allocatortest.WithServers(3))
		secret := a.Secret()
		secret.Name, secret.Namespace = "", ""
		router := w.routerFor(nil, allocator.WithLocalEndpoint(a.Policy(0, 1).Endpoints[0], policy.TLS{}, mtls.Static(secret)))
		w.wantServed(w.ask(router, wire.Option{Apply: func(o *wire.Options) { o.LocalOnly = true }}), "local", 0)
		w.pass(2 * time.Second)
		fleet := router.Status().Capacity[0]
		want(w, "fleet", fmt.Sprint(fleet.Cluster, fleet.Namespace, fleet.Ready), "localdefault2")
	})
}

func TestANewcomerDoesNotPassALineThatHasJustBeenWoken(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours, noServers)
		router := w.router()
		waiters := w.queueUp(router, 2, &request{})
		w.pass(10 * time.Second)
		a.SetDelay(100 * time.Millisecond)
		a.AddServers(2, allocatortest.GameServer{})
		w.pass(50 * time.Millisecond)
		w.wantError(w.ask(router), allocator.ErrNoCapacity, codes.ResourceExhausted, "older calls wait")
		w.wantServed(waiters[1](), "a", time.Minute)
	})
}

func TestReleaseThroughARouterThatRemembersAnEarlierRoomGivesBackThePresentOne(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		first, second := w.routerPair(false)
		ask(w.Context(), first, roomRequest(), key("m"))
		want(w, "error", w.release(second, allocator.ByKey("", "m")).err, nil)
		ask(w.Context(), second, roomRequest(), key("m"))
		want(w, "error", w.release(first, allocator.ByKey("", "m")).err, nil)
		want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, 0)
	})
}

func TestAReleaseWhoseReplyIsLostDoesNotSayThatNothingChanged(t *testing.T) {
	inWorld(t, func(w *world) {
		loseReply := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			_, _ = handle(ctx, req)
			return nil, status.Error(codes.Unavailable, "the reply was lost")
		}
		// The router has never had an answer from the service, so it falls back on labels.
		a := w.cluster("a", ours, allocatortest.WithServiceInterceptor(loseReply))
		router := w.router(allocator.WithDialOptions(grpc.WithStreamInterceptor(refuseStreams)))
		got := w.wantServed(w.ask(router), "a", 0)
		w.wantError(w.release(router, allocator.ByReply(got.server)), allocator.ErrUnavailable, codes.Unavailable, "may not have been released")
		want(w, "shut down", w.server(a, got.name()).Shutdown, true)
	})
}

func refuseStreams(
	context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return nil, status.Error(codes.Unavailable, "no streams")
}

// leaveOrphan has a take a server for the key "m", of which no router knows.
func (w *world) leaveOrphan() {
	w.wantServed(w.ask(w.router(), key("m"), allocator.InCluster("a")), "a", 0)
}

func TestFindDoesNotAnswerWithAnotherServerThanTheKeysCall(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			time.Sleep(time.Second / 2)
			return handle(ctx, req)
		}
		w.pair(ours, allocatortest.WithServiceInterceptor(slow))
		w.leaveOrphan()
		memory := storetest.NewMemory() // it is new, so Find asks the clusters
		finder, caller := w.replica(memory), w.replica(memory)
		found := w.start(func() answer { return w.find(finder.Router, "", "m") })
		w.pass(time.Second / 4)
		given := w.wantServed(w.ask(caller.Router, key("m"), allocator.InCluster("b")), "b", 0)
		want(w, "found", found().name(), given.name())
	})
}

func TestARepeatGetsTheServerThatFindHadToLookFor(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", ours), w.cluster("b", ours)
		first := w.ask(w.routerFor([]policy.Policy{b.Policy(1, 1)}), key("m"))
		router := w.routerFor([]policy.Policy{a.Policy(0, 1), b.Policy(1, 1)}, allocator.WithStore(storetest.NewMemory()))
		want(w, "found", w.find(router, "", "m").name(), first.name())
		want(w, "repeated", w.ask(router, key("m")).name(), first.name())
	})
}

func TestAKeyThatIsReleasedWhileItsClusterIsAskedIsNotAnswered(t *testing.T) {
	inWorld(t, func(w *world) {
		hangOnInspect := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if _, inspects := req.(*allocationpb.InspectRequest); inspects {
				<-ctx.Done()
			}
			return handle(ctx, req)
		}
		w.cluster("a", ours, allocatortest.WithServiceInterceptor(hangOnInspect))
		first, second := w.routerPair(true)
		given := w.ask(first, key("m"))
		w.pass(time.Second)
		found := w.start(func() answer { return w.find(first, "", "m") })
		w.pass(time.Second / 2)
		want(w, "error", w.release(second, allocator.ByReply(given.server)).err, nil)
		w.wantError(found(), allocator.ErrNotFound, codes.NotFound)
	})
}

func TestAReleaseThatHasNoRecordEndsTheKeyInEveryCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", ours), w.cluster("b", ours)
		w.leaveOrphan()
		w.wantServed(w.ask(w.router(), key("m"), allocator.InCluster("b")), "b", 0)
		want(w, "error", w.release(w.router(), allocator.ByKey("", "m")).err, nil)
		want(w, "taken", taken(a, b), 0)
	})
}

func TestAServerIsReportedIfTheReleaseOfItsKeyEndedAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pair(ours)
		w.leaveOrphan()
		memory := seasonedStore()
		giver, releaser := w.replica(memory), w.replica(memory)
		given := w.wantServed(w.ask(giver.Router, key("m"), allocator.InCluster("b")), "b", 0)
		memory.Empty()
		want(w, "error", w.release(releaser.Router, allocator.ByKey("", "m")).err, nil)
		w.pass(5 * time.Second)
		want(w, "reported", w.wantOrphan(allocator.OrphanUnmarked, "its key was released").Server.GetGameServerName(), given.name())
	})
}

func TestATicketsServerGoesToTheCallerWhoCollectedIt(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		router := w.router()
		w.ticket(router, "m", &request{})
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(5 * time.Second)
		ctx, cancel := context.WithCancel(w.Context())
		cancel() // it has left by the time that the server is collected
		found, err := router.Find(ctx, "", "m")
		want(w, "error", err, nil)
		want(w, "server", found.Server.GetGameServerName(), w.onlyAllocated(a).Name)
	})
}

func TestARouterForgetsAMatchThatItReleasesByAnotherRoutersReply(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		first, second := w.routerPair(false)
		given := w.ask(first, key("m"))
		want(w, "repeated", w.ask(second, key("m")).name(), given.name())
		want(w, "error", w.release(second, allocator.ByReply(given.server)).err, nil)
		a.SetDown(true)
		w.pass(time.Second)
		w.wantError(w.askWithin(time.Second, second, key("m")), allocator.ErrUnavailable, codes.Unavailable)
	})
}

func TestAReleaseThatCancelsARepeatEndsTheServerThatTheStoreHasLost(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", ours), w.cluster("b")
		w.leaveOrphan()
		router := w.replica(storetest.NewMemory())
		b.SetHung(true)
		repeat := w.start(func() answer { return w.ask(router.Router, key("m"), allocator.InCluster("b")) })
		w.pass(100 * time.Millisecond)
		want(w, "error", w.release(router.Router, allocator.ByKey("", "m")).err, nil)
		w.wantError(repeat(), allocator.ErrCanceled, codes.Canceled)
		want(w, "taken", taken(a), 0)
	})
}

func TestAReleaseThatHasNoRecordFailsWhileAClusterMayStillHaveTheKey(t *testing.T) {
	for name, alsoInB := range map[string]func(*world, *allocator.Router){
		"it ends another server": func(w *world, _ *allocator.Router) {
			w.wantServed(w.ask(w.router(), key("m"), allocator.InCluster("b")), "b", 0)
		},
		"it cancels a repeat": func(w *world, router *allocator.Router) {
			w.clusters[1].SetFull(true)
			w.clusters[1].SetDelay(100 * time.Millisecond)
			w.start(func() answer { return w.ask(router, key("m"), allocator.InCluster("b")) })
			w.pass(50 * time.Millisecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.cluster("a", ours), w.cluster("b", ours)
				w.leaveOrphan()
				router := w.replica(storetest.NewMemory()).Router
				w.pass(time.Second)
				a.SetDown(true)
				alsoInB(w, router)
				w.wantError(w.release(router, allocator.ByKey("", "m")), allocator.ErrUnavailable, codes.Unavailable, `cluster "a"`)
				want(w, "taken in b", taken(b), 0)

				a.SetDown(false)
				w.pass(10 * time.Second)
				want(w, "error of the next try", w.release(router, allocator.ByKey("", "m")).err, nil)
				want(w, "taken in a", taken(a), 0)
			})
		})
	}
}

func TestARepeatThatSharesAnEarlierRepeatsAnswerIsUnconfirmed(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		router := w.router()
		match := w.wantServed(w.ask(router, key("m")), "a", 0)
		a.SetDelay(500 * time.Millisecond)
		earlier := w.start(func() answer { return w.ask(router, key("m")) })
		w.pass(100 * time.Millisecond)
		a.Crash(match.name())
		want(w, "unconfirmed after the crash", w.wantServed(w.ask(router, key("m")), "a", time.Second).Unconfirmed, true)
		want(w, "unconfirmed before it", earlier().Unconfirmed, false)
	})
}
