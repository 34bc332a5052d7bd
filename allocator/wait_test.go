package allocator_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/policy"
)

var (
	noServers = allocatortest.WithServers(0)
	waitLong  = allocator.WaitForCapacity(10 * time.Minute)
)

// queueUp starts n waiting calls, a millisecond apart, and lets their first passes end.
func (w *world) queueUp(router *allocator.Router, n int, req *request, opts ...grpc.CallOption) (waiters []func() answer) {
	for range n {
		waiters = append(waiters, w.start(func() answer { return ask(w.Context(), router, req, append(slices.Clip(opts), waitLong)...) }))
		w.pass(time.Millisecond)
	}
	w.pass(3 * time.Second)
	return waiters
}

func depth(router *allocator.Router) (waiters int) {
	for _, queue := range router.Status().Queues {
		waiters += queue.Depth
	}
	return waiters
}

func TestTheOldestWaitersGetTheNextServers(t *testing.T) {
	for _, clusters := range []int{1, 3} {
		t.Run(fmt.Sprint(clusters, " clusters"), func(t *testing.T) {
			inWorld(t, func(w *world) {
				for i := range clusters {
					w.cluster(fmt.Sprint("c", i), batches, noServers)
				}
				router := w.router()
				waiters := w.queueUp(router, 60, &request{})
				served := 0
				for i, servers := range []int{1, 1, 1, 20, 2, 7} {
					w.clusters[i%clusters].AddServers(servers, allocatortest.GameServer{})
					w.pass(7 * time.Second)
					want(w, "depth", depth(router), 60-served-servers)
					for _, waiter := range waiters[served : served+servers] { // if a younger one got it, this waits for minutes
						w.wantServed(waiter(), w.clusters[i%clusters].Name(), time.Minute)
					}
					served += servers
				}
			})
		})
	}
}

func TestANewcomerDoesNotPassThoseWhoWait(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		a.AddServers(1, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "duel"}})
		router := w.router()
		oldest := w.queueUp(router, 2, fromFleet("arena"))[0]
		a.AddServers(1, allocatortest.GameServer{})
		w.wantError(ask(w.Context(), router, fromFleet("arena")), allocator.ErrNoCapacity, codes.ResourceExhausted, "older calls wait")
		w.queueUp(router, 1, fromFleet("arena"))
		w.wantServed(oldest(), "a", 5*time.Second)
		w.wantServed(ask(w.Context(), router, fromFleet("duel")), "a", batchWait)
	})
}

func TestCallsStopQueueingOnceThereIsPlenty(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		router := w.router()
		time.AfterFunc(2*time.Second, func() { a.AddServers(1000, allocatortest.GameServer{}) })
		answers := w.stream(10*time.Second, 20*time.Millisecond, func(i int) answer {
			return w.ask(router, allocator.WaitForCapacity(time.Duration(i%2)*time.Minute))
		})
		for _, got := range answers[300:] {
			want(w, "waited", w.wantServed(got, "a", batchWait).Waited, 0)
		}
	})
}

func TestWaitersCostAClusterTheSameHoweverManyTheyAre(t *testing.T) {
	for _, waiters := range []int{10, 10_000} {
		inWorld(t, func(w *world) {
			a := w.cluster("a", noServers)
			router := w.router()
			w.queueUp(router, 1, &request{})
			for range waiters - 1 {
				go w.ask(router, waitLong)
			}
			w.pass(time.Second)
			want(w, "depth", depth(router), waiters)
			before := a.Calls()
			w.pass(10 * time.Second)
			wantBetween(w, "requests in 10 s", a.Calls()-before, 20, 41)
		})
	}
}

func TestAThousandWaitersAreServedWithinEightSeconds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", batches, noServers)
		w.cluster("b", batches, noServers)
		c := w.cluster("c", batches, noServers)
		router := w.router()
		w.queueUp(router, 1, &request{})
		w.queueUp(router, 999, &request{})
		c.AddServers(1000, allocatortest.GameServer{})
		w.pass(8 * time.Second)
		want(w, "still waiting", depth(router), 0)
		want(w, "served", len(c.Allocated()), 1000)
	})
}

func TestWaitersGoToTheCheaperClusterWhenBothHavePlenty(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", batches, noServers), w.cluster("b", batches, noServers)
		router := w.router()
		w.queueUp(router, 300, &request{})
		a.AddServers(300, allocatortest.GameServer{})
		b.AddServers(300, allocatortest.GameServer{})
		w.pass(10 * time.Second)
		want(w, "still waiting", depth(router), 0)
		// If the dearer one is asked first, it has four batches, and the start of a fifth, before the cheaper one is asked again.
		wantBetween(w, "served by the dearer one", len(b.Allocated()), 0, 1+3+9+27+27)
	})
}

func TestAWaiterIsNotStuckBehindOneThatWantsAnotherCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", batches, noServers), w.cluster("b", batches, noServers)
		router := w.router()
		w.queueUp(router, 5, &request{}, allocator.InCluster("a"))
		anywhere := w.queueUp(router, 2, &request{})
		b.AddServers(1, allocatortest.GameServer{})
		w.wantServed(anywhere[0](), "b", 5*time.Second)

		a.SetHung(true)
		w.pass(time.Second)
		b.AddServers(1, allocatortest.GameServer{})
		w.wantServed(anywhere[1](), "b", 10*time.Second)
	})
}

func TestAWaitOutlastsTheCallTimeoutAndAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDown(true)
		router := w.router()
		time.AfterFunc(2*time.Minute, func() { a.SetDown(false) })
		got := w.wantServed(w.ask(router, waitLong), "a", 2*time.Minute+2*time.Second)
		want(w, "the report has the wait", got.Waited > 119*time.Second && got.Waited <= got.took, true)
	})
}

func TestHowAWaitEnds(t *testing.T) {
	for _, opts := range [][]grpc.CallOption{nil, {key("m")}} {
		inWorld(t, func(w *world) {
			a := w.cluster("a", noServers)
			router := w.router()
			timedOut := w.ask(router, append(opts, allocator.WaitForCapacity(time.Minute))...)
			w.wantError(timedOut, allocator.ErrNoCapacity, codes.ResourceExhausted, "waited 1m0s")
			want(w, "took", timedOut.took, time.Minute)
			wantBetween(w, "attempts in the report", len(timedOut.Attempts), 2, 33)

			left := w.askWithin(5100*time.Millisecond, router, append(opts, waitLong)...)
			w.wantError(left, allocator.ErrNoCapacity, codes.DeadlineExceeded)
			a.AddServers(1, allocatortest.GameServer{})
			w.pass(time.Minute)
			want(w, "servers taken for one who left", len(a.Allocated()), 0)

			w.wantError(ask(w.Context(), router, fromFleet("not a label!"), waitLong), allocator.ErrInvalidRequest, codes.InvalidArgument)
			w.wantError(ask(w.Context(), router, &request{Namespace: "x"}, waitLong), allocator.ErrNoPolicy, codes.FailedPrecondition)
			w.wantError(w.ask(router, allocator.WaitForCapacity(-1)), allocator.ErrInvalidRequest, codes.InvalidArgument, "may wait from 0")

			closed := w.queueUp(router, 1, fromFleet("duel"), opts...)[0]
			router.Close()
			w.wantError(closed(), allocator.ErrClosed, codes.Unavailable, "try again")
			want(w, "took", closed().took < 4*time.Second, true)
		})
	}
}

func TestAWaiterNearItsDeadlineDoesNotHoldUpTheLine(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		router := w.router()
		time.AfterFunc(10*time.Second, func() { a.AddServers(1000, allocatortest.GameServer{}) })
		answers := w.stream(30*time.Second, 100*time.Millisecond, func(int) answer {
			return w.askWithin(5*time.Second, router, allocator.WaitForCapacity(5*time.Second))
		})
		late := answers[100:]
		want(w, "served, of those that came after the servers", count(late, servedBy("a")), len(late))
		want(w, "servers taken", taken(a), count(answers, servedBy("a")))
	})
}

func TestWaitersHaveALimit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", batches, noServers)
		option, read := w.meter()
		router := w.router(allocator.WithMaxWaiters(3), option)
		ctx, leave := context.WithCancel(w.Context())
		defer leave()
		for range 3 {
			go ask(ctx, router, fromFleet("arena"), waitLong)
		}
		w.pass(5 * time.Second)
		refused := ask(w.Context(), router, fromFleet("arena"), waitLong)
		w.wantError(refused, allocator.ErrUnavailable, codes.Unavailable, "too many calls are waiting", "the limit is 3")
		want(w, "took", refused.took, 0)

		want(w, "status", router.Status().Queues[0],
			allocator.QueueStatus{Namespace: "default", Fleet: "arena", Depth: 3, OldestWait: 5 * time.Second})
		const series = "allocrouter.queue.depth{fleet=arena,namespace=default}"
		want(w, "depth", read()[series], 3)
		leave()
		w.pass(time.Second)
		got, present := read()[series]
		want(w, "the depth afterwards is a zero", present && got == 0, true)
	})
}

func TestWaitersWithOneKeyShareOneServer(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		store := storetest.NewMemory()
		first, second := w.replica(store).Router, w.replica(store).Router
		waiters := append(w.queueUp(first, 2, &request{}, key("m")), w.queueUp(second, 1, &request{}, key("m"))...)
		want(w, "places in the first router's line", depth(first), 1)
		w.pass(time.Minute)
		a.AddServers(5, allocatortest.GameServer{})
		for _, waiter := range waiters {
			want(w, "server", w.wantServed(waiter(), "a", 2*time.Minute).name(), w.onlyAllocated(a).Name)
		}
	})
}

func TestACallThatDoesNotWaitIsNotHeldByItsKeysWaiter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", noServers)
		router := w.router()
		w.queueUp(router, 1, &request{}, key("m"))
		got := w.ask(router, key("m"))
		w.wantError(got, allocator.ErrNoCapacity, codes.ResourceExhausted, "still waiting")
		want(w, "took", got.took, 0)
	})
}

func TestWaitersFollowThePolicies(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair(noServers)
		source := newFeed(policies(a.Policy(0, 1), b.Policy(1, 0)))
		router := w.routerFrom(source, allocatortest.Secrets(a, b))
		waiters := w.queueUp(router, 3, &request{})
		source <- policy.Update{Policies: []policy.Policy{b.Policy(1, 1)}}
		for _, waiter := range waiters {
			w.wantServed(waiter(), "b", 4*time.Second)
		}
	})
}

func TestACallDoesNotPassALineThatFormsWhileItAsksElsewhere(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair(allocatortest.WithServers(0))
		router := w.router()
		for range 3 { // a is remembered as full, and so is asked last
			w.ask(router, allocator.InCluster("a"))
		}
		b.SetFull(true)
		b.SetDelay(600 * time.Millisecond)
		newcomer := w.start(func() answer { return w.ask(router) })
		w.pass(time.Millisecond)
		waiter := w.start(func() answer { return w.ask(router, allocator.InCluster("a"), allocator.WaitForCapacity(time.Minute)) })
		w.pass(590 * time.Millisecond)
		a.AddServers(1, allocatortest.GameServer{})
		w.wantError(newcomer(), allocator.ErrNoCapacity, codes.ResourceExhausted, "older calls wait")
		w.wantServed(waiter(), "a", time.Second)
	})
}
