package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

var serverShapes = map[string][]allocatortest.Option{
	"two ports":   nil,
	"shared port": {allocatortest.WithSharedPort()},
	"no health":   {allocatortest.WithoutHealth()},
}

func TestFailoverAndReturn(t *testing.T) {
	faults := map[string]struct {
		set   func(*allocatortest.Cluster, bool)
		first time.Duration
	}{
		"refuses connections":     {(*allocatortest.Cluster).SetDown, 50 * time.Millisecond},
		"rejects our certificate": {(*allocatortest.Cluster).SetRejectClients, 100 * time.Millisecond},
		"goes silent":             {(*allocatortest.Cluster).SetSilent, 2 * time.Second},
	}
	for name, fault := range faults {
		for shape, opts := range serverShapes {
			t.Run(name+"/"+shape, func(t *testing.T) {
				inWorld(t, func(w *world) {
					a, _ := w.pair(opts...)
					router := w.router()
					w.wantServed(w.ask(router), "a", 0)

					fault.set(a, true)
					w.wantServed(w.ask(router, grpc.WaitForReady(true)), "b", fault.first)
					w.pass(0)
					for range 20 {
						want(w, "attempts", len(w.wantServed(w.ask(router), "b", 0).Attempts), 1)
						w.pass(7 * time.Second)
					}
					want(w, "state", router.Status().Clusters[0].State, allocator.StateDown)
					want(w, "ejections logged", w.logged("endpoint ejected"), 1)

					fault.set(a, false)
					w.pass(5 * time.Second)
					w.wantServed(w.ask(router), "a", 0)
				})
			})
		}
	}
}

func TestSlowClusterIsWaitedFor(t *testing.T) {
	for _, delay := range []time.Duration{600 * time.Millisecond, 4 * time.Second} {
		for shape, opts := range serverShapes {
			t.Run(fmt.Sprint(delay, "/", shape), func(t *testing.T) {
				inWorld(t, func(w *world) {
					a, b := w.pair(opts...)
					a.SetDelay(delay)
					w.wantServed(w.ask(w.router()), "a", delay)
					want(w, "calls to a", a.Calls(), 1)
					want(w, "calls to b", b.Calls(), 0)
				})
			})
		}
	}
}

// With every stream taken, a health check cannot get out on the connection.
func TestSlowIsToldFromSilentAtTheStreamLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(allocatortest.WithSharedPort())
		router := w.router(allocator.WithPoolSize(1, 0))
		a.SetDelay(4 * time.Second)
		for _, got := range w.askAtOnce(300, func(int) answer { return w.ask(router) }) {
			w.wantServed(got, "a", 8*time.Second)
		}
		want(w, "servers taken", len(a.Allocated()), 300)

		a.SetSilent(true)
		for _, got := range w.askAtOnce(300, func(int) answer { return w.ask(router) }) {
			w.wantServed(got, "b", 3*time.Second)
		}
	})
}

func TestLoadBalancerThatAcceptsAndSaysNothing(t *testing.T) {
	for _, allowed := range []time.Duration{2 * time.Second, 300 * time.Millisecond} {
		inWorld(t, func(w *world) {
			a, _ := w.pair()
			a.SetSilent(true)
			router := w.router()
			first := w.wantServed(w.askWithin(allowed, router), "b", allowed/2)
			want(w, "first outcome", first.Attempts[0].Outcome, allocator.OutcomeNotSent)
			w.wantServed(w.askWithin(allowed, router), "b", 0)
		})
	}
}

func TestSlowConnectionGetsASecondTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetSilent(true)
		b.SetFull(true)
		router := w.router(allocator.WithMaxPasses(1))
		time.AfterFunc(1500*time.Millisecond, func() { a.SetSilent(false) })
		w.wantServed(w.ask(router), "a", 1600*time.Millisecond)
	})
}

func TestEndpointThatStopsGracefullyUnderLoad(t *testing.T) {
	for shape, opts := range serverShapes {
		t.Run(shape, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair(append(opts, allocatortest.WithEndpoints(2))...)
				a.SetDelay(10 * time.Millisecond)
				router := w.router()
				time.AfterFunc(100*time.Millisecond, func() { a.Drain(0) })
				last := w.askAtOnce(16, func(int) (got answer) {
					for i := 0; i < 40 && got.err == nil; i++ {
						got = w.ask(router)
					}
					return got
				})
				for _, got := range last {
					want(w, "endpoint", w.wantServed(got, "a", time.Second).Endpoint, a.Endpoints()[1])
				}
				want(w, "calls to b", b.Calls(), 0)
				want(w, "servers taken", len(a.Allocated()), 16*40)
				w.pass(5 * time.Second)
			})
		})
	}
}

func TestCancellation(t *testing.T) {
	moments := map[string]struct {
		arrange  func(a, b *allocatortest.Cluster)
		after    time.Duration
		sentinel error
	}{
		"before the call":   {func(_, _ *allocatortest.Cluster) {}, 0, allocator.ErrUnavailable},
		"during an attempt": {func(a, _ *allocatortest.Cluster) { a.SetDelay(time.Second) }, 30 * time.Millisecond, allocator.ErrOutcomeUnknown},
		"during a dial":     {func(a, _ *allocatortest.Cluster) { a.SetSilent(true) }, 30 * time.Millisecond, allocator.ErrUnavailable},
		"during a backoff": {func(a, b *allocatortest.Cluster) {
			a.SetDown(true)
			b.SetDown(true)
		}, 30 * time.Millisecond, allocator.ErrUnavailable},
	}
	for name, moment := range moments {
		for keyed, opts := range [][]grpc.CallOption{nil, {allocator.IdempotencyKey("match")}} {
			t.Run(fmt.Sprint(name, "/keys=", keyed), func(t *testing.T) {
				inWorld(t, func(w *world) {
					a, b := w.pair()
					moment.arrange(a, b)
					router := w.router()
					ctx, cancel := context.WithCancel(w.Context())
					defer cancel()
					time.AfterFunc(moment.after, cancel)
					if moment.after == 0 {
						cancel()
					}
					got := ask(ctx, router, &request{}, opts...)
					w.wantError(got, moment.sentinel, codes.Canceled)
					want(w, "is context.Canceled", errors.Is(got.err, context.Canceled), true)
					want(w, "time taken", got.took, moment.after)
					b.SetDown(false)
					w.pass(2 * time.Second)
					want(w, "calls to b", b.Calls(), 0)
				})
			})
		}
	}
}

func TestTimeouts(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetDelay(time.Minute)
		got := w.askWithin(500*time.Millisecond, w.router())
		w.wantError(got, allocator.ErrOutcomeUnknown, codes.DeadlineExceeded)
		want(w, "the caller's deadline", got.took, 500*time.Millisecond)

		w.wantServed(w.ask(w.router(allocator.WithTimeouts(2*time.Second, 0))), "b", 3*time.Second)

		b.SetDelay(time.Minute)
		got = w.ask(w.router(allocator.WithTimeouts(2*time.Second, 4*time.Second)))
		w.wantError(got, allocator.ErrOutcomeUnknown, codes.Unknown)
		want(w, "the total timeout", got.took, 4*time.Second)
	})
}

func TestOutcomeTable(t *testing.T) {
	rows := []struct {
		code    codes.Code
		message string
		outcome allocator.Outcome
		// ejectedAfter is how many such answers eject the endpoint, or 0.
		ejectedAfter int
	}{
		{codes.ResourceExhausted, wire.NoServerMessage, allocator.OutcomeNoCapacity, 0},
		{codes.Unavailable, wire.NoServerMessage, allocator.OutcomeNoCapacity, 0},
		{codes.InvalidArgument, wire.NoServerMessage, allocator.OutcomeNoCapacity, 0},
		{codes.Aborted, wire.ContentionMessage, allocator.OutcomeContention, 0},
		{codes.PermissionDenied, "no", allocator.OutcomeRefused, 1},
		{codes.Unauthenticated, "no", allocator.OutcomeRefused, 1},
		{codes.Unimplemented, "no", allocator.OutcomeRefused, 1},
		{codes.ResourceExhausted, "grpc: received message larger than max", allocator.OutcomeUnknown, 2},
		{codes.Internal, "boom", allocator.OutcomeUnknown, 2},
	}
	for _, row := range rows {
		t.Run(row.code.String()+" "+row.message, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var tap tap
				w.pair(tap.option())
				tap.failWith(row.code, row.message)
				router := w.router()
				for answers := 1; answers <= max(row.ejectedAfter, 1); answers++ {
					got := w.wantServed(w.ask(router), "b", 400*time.Millisecond)
					want(w, "outcomes", fmt.Sprint(got.outcomes()), fmt.Sprint([]allocator.Outcome{row.outcome, allocator.OutcomeAllocated}))
					want(w, "ejected", router.Status().Clusters[0].Endpoints[0].Ejected, answers == row.ejectedAfter)
				}
			})
		})
	}
}

func TestInvalidRequestEndsTheCall(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		router := w.router()
		w.wantError(ask(w.Context(), router, fromFleet("not a label value!")),
			allocator.ErrInvalidRequest, codes.InvalidArgument, `cluster "a"`, "not a label value!")
		w.wantError(ask(w.Context(), router, fromFleet("\xff")), allocator.ErrInvalidRequest, codes.InvalidArgument, "UTF-8")
		w.wantError(ask(w.Context(), router, fromFleet(string(make([]byte, 2<<20)))),
			allocator.ErrInvalidRequest, codes.InvalidArgument, "the limit")
		w.wantError(ask(w.Context(), router, nil), allocator.ErrInvalidRequest, codes.InvalidArgument, "nil")
		want(w, "calls to a", a.Calls(), 1)
		want(w, "calls to b", b.Calls(), 0)
		w.wantServed(w.ask(router), "a", 0)
	})
}

func TestInvalidRequestShowsOnlyTheComplaint(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		w.cluster("a", tap.option())
		tap.failWith(422, "spec.scheduling: unsupported value%!(EXTRA *v1.Status=&Status{Code:422})")
		got := w.ask(w.router())
		want(w, "error", got.err.Error(), `invalid allocation request: cluster "a" (policy "a"): invalid request: `+
			`a.test:443: call: InvalidArgument: spec.scheduling: unsupported value`)
	})
}

func TestErrorListsEveryClusterAndItsStage(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetRejectClients(true)
		b.SetFull(true)
		got := w.ask(w.router())
		w.wantError(got, allocator.ErrUnavailable, codes.Unavailable,
			`policy "a"`, "a.test:443: our certificate rejected", "fix: ", `(policy "b"): no capacity`)
		if cause, ok := errors.AsType[*transport.Error](got.err); !ok || cause.Stage != transport.StageClientCertificate {
			w.Errorf("the typed cause is %v", cause)
		}
	})
}

func TestContentionIsRetriedAfterAPause(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		tap.failWith(codes.Aborted, wire.ContentionMessage)
		router := w.router()
		w.wantError(w.ask(router), allocator.ErrUnavailable, codes.Aborted)
		want(w, "passes", a.Calls(), 4)

		time.AfterFunc(10*time.Millisecond, func() { tap.run(nil) })
		w.wantServed(w.ask(router), "a", 125*time.Millisecond)
	})
}

func TestRetryBudgetKeepsCallsNearOnePass(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, b := w.cluster("a", tap.option()), w.cluster("b", tap.option())
		tap.failWith(codes.Aborted, wire.ContentionMessage)
		router := w.router()
		const requests = 500
		for range requests {
			w.ask(router)
		}
		for _, calls := range []int{a.Calls(), b.Calls()} {
			if calls <= requests || calls > requests*115/100 {
				w.Errorf("a cluster got %d calls for %d requests", calls, requests)
			}
		}
	})
}

func TestEndpointThatFailsOnlyAllocationsStaysOutForGrowingSpans(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		w.pair(tap.option())
		tap.failWith(codes.PermissionDenied, "no")
		router := w.router()
		var trials []time.Duration
		for began := time.Now(); time.Since(began) < 12*time.Second; w.pass(100 * time.Millisecond) {
			if got := w.wantServed(w.ask(router), "b", 0); len(got.Attempts) > 1 {
				trials = append(trials, time.Since(began))
			}
		}
		if s := time.Second; !slices.Equal(trials, []time.Duration{0, s, 3 * s, 7 * s, 11 * s}) {
			w.Errorf("the endpoint was tried at %v", trials)
		}
		tap.run(nil)
		w.pass(4 * time.Second)
		w.wantServed(w.ask(router), "a", 0)
		w.wantServed(w.ask(router), "a", 0)
	})
}

func TestHungAllocatorIsEjectedByImpatientCallers(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		a.SetDelay(time.Minute)
		router := w.router()
		w.askWithin(2*time.Second, router)
		w.askWithin(2*time.Second, router)
		w.wantServed(w.askWithin(2*time.Second, router), "b", 0)
	})
}

func TestEjectedEndpointIsStillTried(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetDown(true)
		router := w.router(allocator.WithMaxPasses(1))
		w.pass(time.Minute)
		b.SetFull(true)
		b.SetDelay(50 * time.Millisecond)
		a.SetDown(false)
		w.wantServed(w.ask(router), "a", 50*time.Millisecond)
	})
}

func TestCloseWaitsForCallsAndRefusesNewOnes(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDelay(time.Second)
		router := w.router()
		time.AfterFunc(100*time.Millisecond, func() { router.Close() })
		w.wantServed(w.ask(router), "a", time.Second)
		w.wantError(w.ask(router), allocator.ErrClosed, codes.Unavailable)
		w.pass(time.Second)
		want(w, "open connections", a.Connections(), 0)
	})
}
