package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// These tests are of what a waiter may do to other calls, which is only to go first at a cluster that is full.

// badRequest stands in the line of any other request for the fleet, and a cluster can tell it by isBad.
func badRequest() *request {
	req := fromFleet("arena")
	req.Metadata = &allocationpb.MetaPatch{Annotations: map[string]string{"bad": "true"}}
	return req
}

func isBad(req *request) bool { return req.GetMetadata().GetAnnotations()["bad"] != "" }

func TestAWaiterWhoseRequestFailsHoldsNoLine(t *testing.T) {
	for name, fail := range map[string]func(w *world) error{
		"it always fails": func(*world) error { return status.Error(codes.Unknown, "could not update the selected GameServer") },
		"it hangs": func(w *world) error {
			<-w.Context().Done()
			return status.Error(codes.Unavailable, "gone")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var requests tap
				a := w.cluster("a", batches, noServers, requests.option())
				router := w.router()
				w.queueUp(router, 1, badRequest())
				want(w, "waiters", depth(router), 1)

				requests.run(func(req *request, serve func() (any, error)) (any, error) {
					if isBad(req) {
						return nil, fail(w)
					}
					return serve()
				})
				w.pass(time.Second) // its last good probe ends
				a.AddServers(100, allocatortest.GameServer{})
				w.pass(3 * time.Second)
				others := w.stream(30*time.Second, time.Second, func(int) answer { return ask(w.Context(), router, fromFleet("arena")) })
				want(w, "other calls served", count(others, servedBy("a")), 30)
			})
		})
	}
}

func TestBadWaitersWhoKeepComingHoldNoLineThatWasOnceFull(t *testing.T) {
	for name, kind := range map[string]allocatortest.Option{"Agones": batches, "ours": ours} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var requests tap
				a := w.cluster("a", kind, noServers, requests.option())
				router := w.router()
				w.queueUp(router, 1, badRequest())
				w.pass(10 * time.Second)

				requests.run(func(req *request, serve func() (any, error)) (any, error) {
					if !isBad(req) {
						return serve()
					}
					time.Sleep(batchWait)
					return nil, status.Error(codes.Unknown, "could not update the selected GameServer")
				})
				w.pass(time.Second) // its last good probe ends
				a.AddServers(100, allocatortest.GameServer{})
				w.pass(10 * time.Second)
				others := w.stream(30*time.Second, time.Second, func(int) answer {
					w.start(func() answer { return ask(w.Context(), router, badRequest(), allocator.WaitForCapacity(5*time.Second)) })
					time.Sleep(100 * time.Millisecond)
					return ask(w.Context(), router, fromFleet("arena"))
				})
				want(w, "other calls served", count(others, servedBy("a")), 30)
				w.pass(10 * time.Second) // the last bad waiters end
			})
		})
	}
}

func TestEachTargetNamespaceHasItsOwnLine(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		a.AddServers(10, allocatortest.GameServer{Namespace: "stocked"})
		var set []policy.Policy
		for _, target := range []string{"empty", "stocked"} {
			p := a.Policy(0, 1)
			p.Name = target
			p.TargetNamespace = target
			p.Labels = map[string]string{"target": target}
			set = append(set, p)
		}
		to := func(target string) *request {
			policies := &allocationpb.LabelSelector{MatchLabels: map[string]string{"target": target}}
			return &request{MultiClusterSetting: &allocationpb.MultiClusterSetting{Enabled: true, PolicySelector: policies}}
		}
		router := w.routerFor(set)
		w.queueUp(router, 1, to("empty"))
		w.wantServed(ask(w.Context(), router, to("stocked")), "a", batchWait)
		want(w, "waiters", depth(router), 1)
	})
}

func TestAClusterThatIsDownIsNotCalledFull(t *testing.T) {
	for _, fullAtFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("full at first=", fullAtFirst), func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", batches, noServers)
				router := w.router()
				a.SetDown(!fullAtFirst)
				w.pass(time.Millisecond)
				waiter := w.start(func() answer { return w.ask(router, allocator.WaitForCapacity(time.Minute)) })
				w.pass(5 * time.Second)
				if fullAtFirst {
					a.Drain(0) // it loses no reply
				}
				w.pass(5 * time.Second)
				w.wantError(w.ask(router), allocator.ErrUnavailable, codes.Unavailable)
				w.wantError(waiter(), allocator.ErrUnavailable, codes.Unavailable)
			})
		})
	}
}

func TestEachCallerOfAWaitingKeyHasItsOwnWait(t *testing.T) {
	const allowed = 2 * time.Second
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		memory := seasonedStore()
		router, other, alone := w.replica(memory).Router, w.replica(memory).Router, w.router()
		first := w.queueUp(router, 1, &request{}, key("m"))[0]
		w.queueUp(alone, 1, fromFleet("duel"), key("m"))

		for name, call := range map[string]func(ctx context.Context, wait time.Duration) answer{
			"the same router": func(ctx context.Context, wait time.Duration) answer {
				return ask(ctx, router, &request{}, key("m"), allocator.WaitForCapacity(wait))
			},
			"another router": func(ctx context.Context, wait time.Duration) answer {
				return ask(ctx, other, &request{}, key("m"), allocator.WaitForCapacity(wait))
			},
			"no store": func(ctx context.Context, wait time.Duration) answer {
				return ask(ctx, alone, fromFleet("duel"), key("m"), allocator.WaitForCapacity(wait))
			},
		} {
			for _, wait := range []time.Duration{allowed, 0} {
				got := call(w.Context(), wait)
				if !errors.Is(got.err, allocator.ErrNoCapacity) || got.took < wait || got.took > wait+3*batchWait {
					w.Errorf("%s, with a wait of %v: %v after %v", name, wait, got.err, got.took)
				}
			}
			ctx, cancel := context.WithTimeout(w.Context(), allowed)
			want(w, name+", with a deadline", call(ctx, time.Minute).took, allowed)
			cancel()
		}

		a.AddServers(5, allocatortest.GameServer{})
		w.wantServed(first(), "a", 5*time.Minute)
		want(w, "servers taken", taken(a), 1)
	})
}

func TestASecondCallerOfAKeyWaitsOnAfterTheFirstHasGivenUp(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		router := w.router()
		first := w.start(func() answer { return w.ask(router, key("m"), allocator.WaitForCapacity(5*time.Second)) })
		w.pass(time.Second)
		second := w.queueUp(router, 1, &request{}, key("m"))[0]
		w.wantError(first(), allocator.ErrNoCapacity, codes.ResourceExhausted)
		want(w, "the first waited about its own 5 s", first().took < 7*time.Second, true)
		w.pass(time.Minute)
		a.AddServers(1, allocatortest.GameServer{})
		w.wantServed(second(), "a", 2*time.Minute)
	})
}

func TestManyLinesShareOneClustersBudget(t *testing.T) {
	const (
		shortLines, longLine = 2000, 200
		perSecond            = 50
		watched              = 10
	)
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, noServers)
		router := w.router()
		var short []func() answer
		for i := range shortLines {
			short = append(short, w.start(func() answer { return ask(w.Context(), router, fromFleet(fmt.Sprint("fleet-", i)), waitLong) }))
		}
		w.pass(time.Second)
		long := w.queueUp(router, 1, fromFleet("arena")) // it asks for its first turn as one more short line
		long = append(long, w.queueUp(router, longLine-1, fromFleet("arena"))...)

		before := a.Calls()
		w.pass(watched * time.Second)
		wantBetween(w, "requests in 10 s", a.Calls()-before, 1, (watched+1)*perSecond)
		if w.Failed() {
			return // the rest would take long
		}

		a.AddServers(longLine, allocatortest.GameServer{})
		w.pass(5 * time.Second)
		want(w, "served from the long line after 5 s", taken(a), len(long))

		last := allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": fmt.Sprint("fleet-", shortLines-1)}}
		a.AddServers(1, last)
		added := time.Now()
		w.wantServed(short[shortLines-1](), "a", 10*time.Minute)
		want(w, "a short line had its turn within two rounds", time.Since(added) < 2*shortLines/perSecond*time.Second, true)
	})
}

func TestAWaiterNoticesAnyOfManyClustersComingBack(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 8 {
			w.cluster(fmt.Sprint("c", i)).SetDown(true)
		}
		waiter := w.queueUp(w.router(), 1, &request{})[0]
		w.clusters[7].SetDown(false)
		w.wantServed(waiter(), "c7", 7*time.Second)
	})
}

func TestANewcomerDoesNotPassTheLineOfAClusterThatComesBack(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		router := w.router(allocator.WithMaxPasses(1))
		waiter := w.queueUp(router, 1, &request{})[0]
		a.SetDown(true)
		w.pass(time.Minute)
		a.AddServers(1, allocatortest.GameServer{})
		a.SetDown(false)
		for router.Status().Clusters[0].Endpoints[0].Ejected {
			w.pass(time.Millisecond)
		}
		w.wantError(w.ask(router), allocator.ErrNoCapacity, codes.ResourceExhausted)
		w.wantServed(waiter(), "a", 2*time.Minute)
	})
}

func TestALineHoldsBeforeItsFirstTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		w.cluster("a", batches, noServers)
		b := w.cluster("b", batches, noServers, requests.option())
		b.AddServers(1, allocatortest.GameServer{})
		requests.run(func(_ *request, serve func() (any, error)) (any, error) {
			answer, err := serve()
			if err == nil { // so that the success is the last that the router hears of b
				time.Sleep(time.Millisecond)
			}
			return answer, err
		})
		router := w.router()
		for range 2 {
			w.start(func() answer { return w.ask(router, waitLong) })
		}
		for depth(router) == 0 || len(b.Allocated()) == 0 {
			w.pass(10 * time.Millisecond)
		}
		w.pass(10 * time.Millisecond)
		b.AddServers(1, allocatortest.GameServer{})
		w.wantError(w.ask(router), allocator.ErrNoCapacity, codes.ResourceExhausted)
	})
}
