package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/policy"
)

// ticket opens one, and returns its place in line.
func (w *world) ticket(router *allocator.Router, id string, req *request, opts ...grpc.CallOption) int {
	w.Helper()
	return w.wantPending(ask(w.Context(), router, req, slices.Concat([]grpc.CallOption{key(id), waitLong, allocator.Async()}, opts)...))
}

func (w *world) wantPending(a answer) (place int) {
	w.Helper()
	w.wantError(a, allocator.ErrPending, codes.NotFound)
	pending, _ := errors.AsType[*allocator.Error](a.err)
	return pending.Place()
}

// poll asks for a ticket every second, until it has ended.
func (w *world) poll(router *allocator.Router, id string) (got answer) {
	for range 300 {
		got = w.find(router, "", id)
		if !errors.Is(got.err, allocator.ErrPending) {
			break
		}
		time.Sleep(time.Second)
	}
	return got
}

// ticketRouters returns the router that opens tickets, and the one that is asked for them.
func (w *world) ticketRouters(withStore bool) (opener, asked *allocator.Router) {
	opener, asked = w.routerPair(withStore)
	if !withStore {
		asked = opener
	}
	return opener, asked
}

func TestATicketWaitsWithoutItsCaller(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", batches, allocatortest.WithServers(1))
		opener, asked := w.ticketRouters(withStore)
		w.wantServed(w.ask(opener, key("at once"), waitLong, allocator.Async()), "a", batchWait)
		want(w, "places", [2]int{w.ticket(opener, "first", &request{}), w.ticket(opener, "second", &request{})}, [2]int{1, 2})
		want(w, "a repeat keeps its place", w.ticket(asked, "second", &request{}), 2)
		w.wantError(ask(w.Context(), asked, fromFleet("duel"), key("first")), allocator.ErrInvalidRequest, codes.InvalidArgument)

		second := w.start(func() answer { return w.poll(asked, "second") })
		a.AddServers(1, allocatortest.GameServer{})
		first := w.wantServed(w.poll(asked, "first"), "a", 0)
		w.pass(5 * time.Second)
		want(w, "the place afterwards", w.wantPending(w.find(asked, "", "second")), 1)
		w.pass(3 * time.Minute)
		a.AddServers(5, allocatortest.GameServer{})
		w.wantServed(second(), "a", 0)
		w.pass(5 * time.Minute)
		want(w, "a repeat", w.ask(opener, key("first")).name(), first.name())
		want(w, "taken, marked and reported", [3]int{taken(a), len(markedIn(a)), len(w.reported())}, [3]int{3, 0, 0})
	})
}

func TestATicketKeepsTheErrorThatEndedItsWait(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", batches, noServers)
		opener, asked := w.ticketRouters(withStore)
		w.ticket(opener, "m", &request{}, allocator.WaitForCapacity(10*time.Second))
		w.wantError(w.poll(asked, "m"), allocator.ErrNoCapacity, codes.ResourceExhausted, "waited 10")
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(2 * time.Second)
		w.wantServed(w.ask(asked, key("m")), "a", batchWait)
	})
}

func TestReleaseCancelsAWaitOfEitherKind(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", batches, noServers)
		opener, asked := w.ticketRouters(withStore)
		w.ticket(opener, "ticket", &request{})
		waiters := append(w.queueUp(opener, 1, &request{}, key("call")), w.queueUp(asked, 1, &request{}, key("call"))...)
		want(w, "the ordinary call's place", w.wantPending(w.find(asked, "", "call")), 2)
		for _, id := range []string{"ticket", "call"} {
			want(w, "error", w.release(asked, allocator.ByKey("", id)).err, nil)
			w.wantError(w.find(opener, "", id), allocator.ErrNotFound, codes.NotFound)
		}
		w.ticket(opener, "ticket", fromFleet("duel")) // the key is free at once
		w.pass(time.Second)
		a.AddServers(5, allocatortest.GameServer{})
		for _, waiter := range waiters {
			w.wantError(waiter(), allocator.ErrCanceled, codes.Canceled)
		}
		w.pass(10 * time.Second)
		want(w, "taken, and waiting", [2]int{taken(a), depth(opener)}, [2]int{0, 1})
	})
}

func TestACancelledTicketHasLeftItsLineWhenReleaseReturns(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		w.cluster("a", noServers)
		router, _ := w.ticketRouters(withStore)
		for range 20 {
			w.ticket(router, "m", &request{})
			want(w, "error", w.release(router, allocator.ByKey("", "m")).err, nil)
			want(w, "lines", len(router.Status().Queues), 0)
		}
	})
}

func TestCancellingARepeatDuringAnOutageReleasesTheKeysServerToo(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		memory := seasonedStore()
		first, second := w.replica(memory), w.replica(memory)
		w.wantServed(w.ask(first.Router, key("m")), "a", 0)
		second.store.SetState(storetest.Down)
		a.SetDelay(time.Second / 2)
		repeat := w.start(func() answer { return w.ask(second.Router, key("m")) })
		w.pass(time.Second / 10)
		a.SetDelay(0)
		released := w.release(second.Router, allocator.ByKey("", "m"))
		repeat()
		if released.err == nil && len(a.Allocated()) > 0 {
			w.Errorf("Release succeeded, and left the key's server allocated")
		}
	})
}

func TestAServerThatComesAfterItsWaitWasCancelledIsGivenBack(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a")
		a.SetDelay(time.Second)
		router, other := w.ticketRouters(withStore)
		call := w.start(func() answer { return w.ask(router, key("m"), waitLong) })
		w.pass(time.Second / 2)
		want(w, "error", w.release(other, allocator.ByKey("", "m")).err, nil)
		w.wantError(call(), allocator.ErrCanceled, codes.Canceled)
		w.pass(time.Minute)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestATicketThatNobodyAsksForEnds(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", ours, noServers)
		opener, asked := w.ticketRouters(withStore)
		w.ticket(opener, "served", &request{})
		w.ticket(opener, "room", firstRoomRequest())
		w.ticket(opener, "waiting", fromFleet("duel"))
		a.AddServers(2, allocatortest.GameServer{})
		w.pass(59 * time.Second)
		want(w, "taken, and waiting", [2]int{taken(a), depth(opener)}, [2]int{2, 1})
		w.pass(8 * time.Second)
		want(w, "waiting afterwards", depth(opener), 0)
		want(w, "given back", len(w.reported()), 2)
		for _, id := range []string{"served", "room", "waiting"} {
			w.wantError(w.find(asked, "", id), allocator.ErrNotFound, codes.NotFound)
		}
	})
}

func TestAnUncollectedServerIsReportedThoughAnEarlierAttemptLandedOnIt(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", noServers)
		router, _ := w.ticketRouters(withStore)
		w.ticket(router, "m", &request{})
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(5 * time.Second)
		a.Update(w.onlyAllocated(a).Name, func(gs *allocatortest.GameServer) { gs.Labels["allocrouter/attempt"] += "0" })
		w.pass(2 * time.Minute)
		w.wantOrphan(allocator.OrphanUnmarked, "same key")
	})
}

func TestACollectedServerIsNeverGivenBack(t *testing.T) {
	for name, meanwhile := range map[string]func(*storetest.Memory, *replica){
		"the store works":               func(*storetest.Memory, *replica) {},
		"its router has lost the store": func(_ *storetest.Memory, r *replica) { r.store.SetState(storetest.Down) },
		"the store has failed over":     func(m *storetest.Memory, _ *replica) { m.Failover() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", noServers)
				memory := seasonedStore()
				router, _ := w.replica(memory), w.replica(memory)
				w.ticket(router.Router, "m", &request{})
				a.AddServers(1, allocatortest.GameServer{})
				w.pass(time.Second)
				meanwhile(memory, router)
				w.wantServed(w.poll(router.Router, "m"), "a", 0)
				router.kill()
				w.pass(10 * time.Minute)
				want(w, "marked", len(markedIn(a)), 0)
			})
		})
	}
}

func TestAnotherRouterCarriesATicketOnInItsPlace(t *testing.T) {
	for name, stop := range map[string]func(*replica){"stopped": func(r *replica) { r.Close() }, "killed": (*replica).kill} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", batches, noServers)
				memory := seasonedStore()
				doomed, heir := w.replica(memory, unheard), w.replica(memory)
				w.ticket(doomed.Router, "old \xff", fromFleet("arena"))
				w.ticket(heir.Router, "young", fromFleet("arena"))
				stop(doomed)
				old := w.start(func() answer { return w.poll(heir.Router, "old \xff") })
				w.pass(15 * time.Second)
				want(w, "waiting", depth(heir.Router), 2)
				a.AddServers(1, allocatortest.GameServer{})
				w.wantServed(old(), "a", 0)
				want(w, "the younger one's place", w.wantPending(w.find(heir.Router, "", "young")), 1)
			})
		})
	}
}

func TestARepeatAfterABrokenConnectionKeepsItsPlaceAndItsStep(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		near, far := w.cluster("near", noServers), w.cluster("far", noServers)
		first, second := w.ticketRouters(withStore)
		latency := allocator.WithinLatency(allocator.Latency{
			Pings: []map[string]time.Duration{{"near": 10, "far": 90}},
			Steps: []allocator.LatencyStep{{Limit: 50, For: 20 * time.Second}, {Limit: 100}},
		})
		ctx, cut := context.WithCancel(w.Context())
		broken := w.start(func() answer { return ask(ctx, first, &request{}, key("m"), waitLong, latency) })
		w.pass(time.Second)
		w.queueUp(second, 3, &request{}, allocator.InCluster("far"))
		w.pass(20 * time.Second)
		cut()
		broken()
		w.pass(2 * time.Second)
		repeat := w.queueUp(second, 1, &request{}, key("m"), latency)[0]
		far.AddServers(1, allocatortest.GameServer{})
		w.wantServed(repeat(), "far", 5*time.Second)
		want(w, "taken nearby", taken(near), 0)
	})
}

func TestTheOldestOfAllRoutersGetTheFirstServers(t *testing.T) {
	for name, kind := range map[string]allocatortest.Option{"Agones": batches, "ours": ours} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", restart=", restart), func(t *testing.T) {
				inWorld(t, func(w *world) {
					oldest := w.serveSixtyOfTwoHundred(w.cluster("a", kind, noServers), restart)
					w.Log(oldest, "of the 60 oldest were served")
					wantBetween(w, "served, of the 60 oldest", oldest, 50, 60)
				})
			})
		}
	}
}

// serveSixtyOfTwoHundred gives the first of three routers most of the old tickets, and few of the young.
func (w *world) serveSixtyOfTwoHundred(a *allocatortest.Cluster, rollingRestart bool) (oldestServed int) {
	memory := seasonedStore()
	routers := []*replica{w.replica(memory), w.replica(memory), w.replica(memory)}
	for i := range 200 {
		at := []int{0, 0, 0, 0, 1, 2}[i%6]
		if i >= 60 {
			at = []int{1, 2, 2, 2, 2, 0}[i%6]
		}
		go ask(w.Context(), routers[at].Router, &request{}, key(fmt.Sprint(i)), waitLong, allocator.Async())
		w.pass(10 * time.Millisecond)
	}
	w.pass(time.Second)
	for i := 0; rollingRestart && i < len(routers); i++ {
		old := routers[i]
		routers[i] = w.replica(memory)
		old.Close()
		w.pass(5 * time.Second)
	}
	a.AddServers(60, allocatortest.GameServer{})
	w.pass(15 * time.Second)
	want(w, "taken", taken(a), 60)
	for i := range 60 {
		if w.find(routers[0].Router, "", fmt.Sprint(i)).err == nil {
			oldestServed++
		}
	}
	return oldestServed
}

func TestARouterThatCannotReachTheClusterHoldsNoOtherBack(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		memory := seasonedStore()
		cutOff, other := w.replica(memory), w.replica(memory)
		w.queueUp(cutOff.Router, 20, &request{})
		younger := w.queueUp(other.Router, 1, &request{})[0]
		cutOff.mu.Lock()
		cutOff.cutOff = true
		cutOff.mu.Unlock()
		a.AddServers(30, allocatortest.GameServer{})
		w.wantServed(younger(), "a", 10*time.Second)
	})
}

func TestTicketsHaveLimits(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		router := w.routerFor([]policy.Policy{a.Policy(0, 1)}, allocator.WithMaxWaiters(1))
		w.ticket(router, "first", &request{})
		async := []grpc.CallOption{key("second"), waitLong, allocator.Async()}
		w.wantError(w.ask(router, async...), allocator.ErrUnavailable, codes.Unavailable, "too many calls are waiting")
		w.wantError(w.ask(router, async[1:]...), allocator.ErrInvalidRequest, codes.InvalidArgument, "key")
		large := &request{Metadata: &allocationpb.MetaPatch{Annotations: map[string]string{"a": strings.Repeat("x", 65<<10)}}}
		w.wantError(ask(w.Context(), router, large, async...), allocator.ErrInvalidRequest, codes.InvalidArgument, "limit for a ticket")
	})
}

func TestATicketsServerIsGivenBackIfTheTicketIsCancelledDuringAnOutage(t *testing.T) {
	withAndWithoutAStore(t, func(w *world, withStore bool) {
		a := w.cluster("a", noServers)
		opener, asked := w.ticketRouters(withStore)
		w.ticket(opener, "m", &request{})
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(time.Second)
		a.SetDown(true)
		want(w, "error", w.release(asked, allocator.ByKey("", "m")).err, nil)
		w.wantError(w.find(opener, "", "m"), allocator.ErrNotFound, codes.NotFound)
		a.SetDown(false)
		w.pass(10 * time.Second)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestReleaseDoesNotCancelAClaimThatARollbackBroughtBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		memory := seasonedStore()
		router, other := w.replica(memory), w.replica(memory)
		var snapshot storetest.Snapshot
		router.onNextReply(func() { snapshot = memory.Snapshot() })
		w.wantServed(w.ask(router.Router, key("m")), "a", 0)
		memory.Restore(snapshot)
		w.wantError(w.release(other.Router, allocator.ByKey("", "m")), allocator.ErrUnavailable, codes.Unavailable, "lost writes")
	})
}

// serveTicketAndLoseThat has a router's ticket get a server. It then cuts that router off, and takes the store back to the wait.
func (w *world) serveTicketAndLoseThat(c *allocatortest.Cluster, memory *storetest.Memory) (opener *replica) {
	opener = w.replica(memory)
	w.ticket(opener.Router, "m", &request{})
	waiting := memory.Snapshot()
	c.AddServers(1, allocatortest.GameServer{})
	w.pass(2 * time.Second)
	opener.store.SetState(storetest.Down)
	memory.Restore(waiting)
	return opener
}

func TestATicketsServerIsReportedAlthoughTheStoreLosesItTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		memory := seasonedStore()
		opener := w.serveTicketAndLoseThat(a, memory)

		// Another router takes over the ticket that an old copy of the store shows, and dies before it hears of the attempt.
		a.SetDown(true)
		other := w.replica(memory, unheard)
		w.pass(20 * time.Second)
		other.kill()
		opener.store.SetState(storetest.Up)
		w.pass(3 * time.Second)
		memory.Empty()
		a.SetDown(false)
		w.pass(10 * time.Minute)
		want(w, "reported", slices.ContainsFunc(w.reported(), func(o allocator.Orphan) bool { return o.Server != nil }), true)
	})
}

func TestATicketsServerIsReportedIfItsTicketIsResumedFromAnOldCopy(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		a := w.cluster("a", noServers, requests.option())
		memory := seasonedStore()
		opener := w.serveTicketAndLoseThat(a, memory)

		// The other router finds the same server by the key's label, and the opener is back before that reply is read.
		requests.run(func(req *request, serve func() (any, error)) (any, error) {
			answer, err := serve()
			if req.GetMetadata().GetLabels()["allocrouter/key"] != "" {
				opener.store.SetState(storetest.Up)
				time.Sleep(3 * time.Second)
			}
			return answer, err
		})
		w.replica(memory)
		w.pass(10 * time.Minute)
		want(w, "reported", slices.ContainsFunc(w.reported(), func(o allocator.Orphan) bool { return o.Server != nil }), true)
	})
}

func TestATicketsServerIsReportedIfItWasOfferedOnAReplacedPrimary(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		a := w.cluster("a", noServers, requests.option())
		primary, replaced := storetest.NewMemory(), storetest.NewMemory()
		moving := new(movingStore)
		moving.Store(primary)
		opener := w.router(allocator.WithStore(moving))
		w.ticket(opener, "m", &request{})
		requests.run(func(_ *request, serve func() (any, error)) (any, error) {
			answer, err := serve()
			if err == nil {
				requests.run(nil)
				replaced.Restore(primary.Snapshot())
				moving.Store(replaced)
			}
			return answer, err
		})
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(2 * time.Second)

		// Another router takes the attempt over, and can look for it only once the opener has written its server back.
		a.SetDown(true)
		w.replica(primary)
		w.pass(20 * time.Second)
		moving.Store(primary)
		w.pass(5 * time.Second)
		a.SetDown(false)
		w.pass(10 * time.Minute)
		want(w, "reported", slices.ContainsFunc(w.reported(), func(o allocator.Orphan) bool { return o.Server != nil }), true)
	})
}
