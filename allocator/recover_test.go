package allocator_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

func TestLostRepliesAreRecovered(t *testing.T) {
	for shape, opts := range serverShapes {
		t.Run(shape, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair(append(opts, allocatortest.WithBatches(500*time.Millisecond))...)
				router := w.router()
				given := map[string]bool{}
				for i := range 100 {
					if i%4 == 0 {
						a.LoseReplies(1)
					}
					got := w.wantServed(w.ask(router), "a", time.Second)
					want(w, "recovered", got.Attempts[0].Outcome == allocator.OutcomeRecovered, i%4 == 0)
					given[got.name()] = true
				}
				w.pass(10 * time.Minute)
				want(w, "servers given", len(given), 100)
				want(w, "servers allocated", len(a.Allocated()), 100)
				want(w, "calls to b", b.Calls(), 0)
				want(w, "orphans", len(w.reported()), 0)
			})
		})
	}
}

func TestLostReplyRaisesACounterOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router := w.router()
		a.LoseReplies(1)
		got := w.wantServed(ask(w.Context(), router, roomRequest()), "a", time.Second)
		want(w, "rooms in the reply", got.server.GetCounters()["rooms"].GetCount().GetValue(), 1)
		want(w, "rooms in the cluster", w.onlyAllocated(a).Counters["rooms"].Count, 1)
	})
}

func (w *world) onlyAllocated(c *allocatortest.Cluster) allocatortest.GameServer {
	w.Helper()
	servers := c.Allocated()
	if len(servers) != 1 {
		w.Fatalf("%s has %d allocated servers, want 1", c.Name(), len(servers))
	}
	return servers[0]
}

func (w *world) wantOrphan(state allocator.OrphanState, reason string) allocator.Orphan {
	w.Helper()
	orphans := w.reported()
	if len(orphans) != 1 || orphans[0].State != state || !strings.Contains(orphans[0].Reason, reason) {
		w.Fatalf("orphans: %+v; want one, %s because %q", orphans, state, reason)
	}
	return orphans[0]
}

// goDownAfterAllocating has the cluster take a server for the next request, and go down before it replies.
func goDownAfterAllocating(c *allocatortest.Cluster) {
	c.SetDelay(time.Second)
	time.AfterFunc(100*time.Millisecond, func() {
		c.SetDown(true)
		c.SetDelay(0)
	})
}

// landLate answers the next request as a proxy that timed out, and passes it on after delay.
func (t *tap) landLate(delay time.Duration) {
	t.run(func(_ *request, serve func() (any, error)) (any, error) {
		t.run(nil)
		time.AfterFunc(delay, func() { _, _ = serve() })
		return nil, status.Error(codes.Unavailable, "upstream timed out")
	})
}

func TestOrphanIsFoundAndMarked(t *testing.T) {
	for name, lose := range map[string]func(*world, *allocator.Router, *tap) answer{
		"the link stays down": func(w *world, router *allocator.Router, _ *tap) answer {
			goDownAfterAllocating(w.clusters[0])
			time.AfterFunc(time.Minute, func() { w.clusters[0].SetDown(false) })
			return w.wantServed(w.ask(router, allocator.IdempotencyKey("m")), "b", time.Second)
		},
		"the caller leaves": func(w *world, router *allocator.Router, _ *tap) answer {
			w.clusters[0].SetDelay(time.Second)
			got := w.askWithin(100*time.Millisecond, router, allocator.IdempotencyKey("m"))
			w.wantError(got, allocator.ErrOutcomeUnknown, codes.DeadlineExceeded)
			return got
		},
		"the request lands late": func(w *world, router *allocator.Router, tap *tap) answer {
			tap.landLate(90 * time.Second)
			return w.wantServed(w.ask(router, allocator.IdempotencyKey("m")), "b", time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var tap tap
				a, _ := w.pair(tap.option())
				router := w.router()
				got := lose(w, router, &tap)
				want(w, "first outcome", got.Attempts[0].Outcome, allocator.OutcomeUnknown)
				want(w, "open searches", router.Status().OrphanSearches, 1)
				w.pass(3 * time.Minute)

				orphan, gs := w.wantOrphan(allocator.OrphanMarked, "no caller"), w.onlyAllocated(a)
				want(w, "orphan", [5]string{orphan.Cluster, orphan.Namespace, orphan.Attempt, orphan.Key, orphan.Server.GetGameServerName()},
					[5]string{"a", "default", got.Attempts[0].ID, "m", gs.Name})
				want(w, "orphan and key labels", [2]string{gs.Labels["allocrouter/orphan"], gs.Labels["allocrouter/key"]}, [2]string{"true", ""})
				want(w, "open searches", router.Status().OrphanSearches, 0)
			})
		})
	}
}

func TestSearchFollowsItsClusterThroughPolicyChanges(t *testing.T) {
	for _, names := range [][2]string{{"a", "a"}, {"renamed", "a"}, {"renamed", ""}} {
		inWorld(t, func(w *world) {
			a, b := w.pair()
			source := newFeed(policies(a.Policy(0, 1), b.Policy(1, 1)))
			router := w.routerFrom(source, allocatortest.Secrets(a, b))
			goDownAfterAllocating(a)
			w.wantServed(w.ask(router), "b", time.Second)
			source <- policies(b.Policy(1, 1))
			w.pass(10 * time.Second)

			a.SetDown(false)
			restored := a.Policy(0, 1)
			restored.Name, restored.ClusterName = names[0], names[1]
			source <- policies(b.Policy(1, 1), restored)
			w.pass(10 * time.Second)
			w.wantOrphan(allocator.OrphanMarked, "no caller")
		})
	}
}

func TestSharedServerIsReportedAndNeverMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		router := w.router()
		goDownAfterAllocating(a)
		w.wantServed(ask(w.Context(), router, roomRequest()), "b", time.Second)
		a.SetDown(false)
		w.wantServed(ask(w.Context(), w.router(), roomRequest()), "a", 0) // overwrites the attempt label
		w.pass(time.Minute)
		w.wantOrphan(allocator.OrphanUnmarked, "other matches")
		want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
		want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, 2)
	})
}

func TestWhatTheSearchGivesUpOnIsReported(t *testing.T) {
	for reason, giveUp := range map[string]func(*world, *allocator.Router){
		"could not be asked": func(w *world, _ *allocator.Router) { w.pass(time.Minute) },
		"router closed":      func(_ *world, router *allocator.Router) { router.Close() },
	} {
		t.Run(reason, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, _ := w.pair()
				router := w.router(allocator.WithOrphanSearch(time.Minute, 0))
				goDownAfterAllocating(a)
				w.wantServed(w.ask(router), "b", time.Second)
				giveUp(w, router)
				want(w, "attempt", w.wantOrphan(allocator.OrphanUnresolved, reason).Attempt, w.onlyAllocated(a).Labels["allocrouter/attempt"])
			})
		})
	}
}

func TestSearchesAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		router := w.router(allocator.WithOrphanSearch(0, 9))
		goDownAfterAllocating(a)
		w.askAtOnce(10, func(int) answer { return w.ask(router) })
		want(w, "open searches", router.Status().OrphanSearches, 9)
		w.wantOrphan(allocator.OrphanUnresolved, "too many")
	})
}

func TestFruitlessSearchGivesWayToANewOne(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		w.pair(tap.option())
		router := w.router(allocator.WithOrphanSearch(0, 1))
		tap.landLate(time.Hour)
		w.ask(router)
		w.pass(30 * time.Second)
		tap.landLate(time.Second)
		w.ask(router)
		w.pass(0) // the first search reports on its own goroutine
		w.wantOrphan(allocator.OrphanUnresolved, "never showed")
		w.pass(30 * time.Second)
		want(w, "the second orphan", w.reported()[1].State, allocator.OrphanMarked)
	})
}

func TestSearchForNothingIsCheap(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, _ := w.pair(tap.option())
		router := w.router()
		tap.landLate(time.Hour)
		w.wantServed(w.ask(router), "b", time.Second)
		w.pass(5 * time.Minute)
		w.wantOrphan(allocator.OrphanUnresolved, "never showed")
		if calls := a.Calls(); calls > 20 {
			w.Errorf("the search made %d calls", calls)
		}
	})
}

func TestAtMostOnce(t *testing.T) {
	for name, call := range map[string]func(*world) answer{
		"for one call": func(w *world) answer { return w.ask(w.router(), allocator.AtMostOnce()) },
		"for all":      func(w *world) answer { return w.ask(w.router(allocator.WithAtMostOnce())) },
		"as metadata": func(w *world) answer {
			return ask(allocator.OutgoingContext(w.Context(), allocator.AtMostOnce()), w.router(), &request{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair()
				a.LoseReplies(1)
				w.wantServed(call(w), "a", time.Second)

				time.AfterFunc(100*time.Millisecond, func() { goDownAfterAllocating(a) })
				a.SetDelay(time.Second)
				w.wantError(call(w), allocator.ErrOutcomeUnknown, codes.Unknown, `cluster "a"`)
				want(w, "calls to b", b.Calls(), 0)

				w.wantServed(call(w), "b", time.Second) // a request that was never sent still fails over
			})
		})
	}
}

func TestWithoutLabels(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		router := w.router(allocator.WithoutLabels())
		a.LoseReplies(1)
		first := w.wantServed(w.ask(router, allocator.IdempotencyKey("m")), "b", time.Second)
		w.wantOrphan(allocator.OrphanUnresolved, "labels are off")
		want(w, "labels", len(w.onlyAllocated(a).Labels), 1)
		want(w, "the repeat's server", w.ask(router, allocator.IdempotencyKey("m")).name(), first.name())
	})
}

// Agones lets a server return to Ready with the labels of its last match.
func TestReusedServerLosesItsOldMarks(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(0))
		a.AddServers(1, allocatortest.GameServer{Labels: map[string]string{"allocrouter/orphan": "true", "allocrouter/key": "old"}})
		got := w.wantServed(w.ask(w.router()), "a", 0)
		for _, labels := range []map[string]string{w.onlyAllocated(a).Labels, got.server.GetMetadata().GetLabels()} {
			want(w, "orphan and key labels", labels["allocrouter/orphan"]+labels["allocrouter/key"], "")
		}
	})
}

func TestAMarkedServerIsNeverGivenOut(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, _ := w.pair(allocatortest.WithServers(0), tap.option())
		router, marked := w.router(), map[string]string{"allocrouter/orphan": "true"}

		a.AddServers(1, allocatortest.GameServer{Allocated: true, Labels: marked})
		w.wantServed(ask(w.Context(), router, roomRequest()), "a", 0)
		want(w, "the mark on a shared server", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
		want(w, "calls to clear it", a.Calls(), 1)

		a.AddServers(1, allocatortest.GameServer{Labels: marked})
		tap.run(func(_ *request, serve func() (any, error)) (any, error) {
			tap.failWith(codes.Aborted, "contention")
			return serve()
		})
		w.wantServed(w.ask(router), "b", 0)
		tap.run(nil)
		w.pass(time.Minute)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestLookupsGoRoundAnEndpointThatHangs(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithEndpoints(2), allocatortest.WithInterceptor(
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (any, error) {
				server, err := serve(ctx, req)
				if metadata.ValueFromIncomingContext(ctx, ":authority")[0] == "a.test:443" {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				return server, err
			}))
		router := w.router()
		for _, wait := range []time.Duration{10 * time.Second, 10 * time.Second, 0} {
			want(w, "the wait", w.wantServed(w.ask(router), "a", wait).took, wait)
		}
		want(w, "servers", len(a.Allocated()), 3)
	})
}

func TestRecoveryOutlivesAChangeOfConnections(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		source := newFeed(policies(a.Policy(0, 1), b.Policy(1, 1)))
		router := w.routerFrom(source, allocatortest.Secrets(a, b))
		a.SetDelay(time.Second / 4)
		a.LoseReplies(1)
		edited := a.Policy(0, 1)
		edited.ServerCA = b.Secret().CA
		time.AfterFunc(time.Second/8, func() { source <- policies(edited, b.Policy(1, 1)) })
		want(w, "server", w.wantServed(w.ask(router), "a", time.Second).name(), w.onlyAllocated(a).Name)
	})
}

func TestAClusterThatHangsHoldsUpOnlyItsOwnSearches(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		router := w.router()
		a.SetDelay(time.Hour)
		w.askAtOnce(100, func(int) answer { return w.askWithin(time.Second/2, router) })
		w.pass(2 * time.Second)
		b.SetDelay(time.Second / 2)
		w.askWithin(time.Second/4, router, allocator.Prefer(allocator.Preference{Values: []string{"b"}}))
		w.pass(3 * time.Second)
		want(w, "cluster", w.wantOrphan(allocator.OrphanMarked, "no caller").Cluster, "b")
	})
}

func TestARouterAsLocalAllocatorSendsAtMostOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		outer := w.routerFor([]policy.Policy{{Name: "here", Weight: 1, TargetNamespace: "default"}}, allocator.WithLocal(w.router()))
		goDownAfterAllocating(a)
		w.wantError(w.ask(outer, allocator.AtMostOnce()), allocator.ErrOutcomeUnknown, codes.Unknown)
		want(w, "servers of b", len(b.Allocated()), 0)
	})
}

func TestRelayedRequestIsLeftToTheFirstRouter(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, b := w.pair(tap.option())
		router := w.router()
		via := func(routers ...string) context.Context {
			return metadata.NewIncomingContext(w.Context(), metadata.MD{"allocrouter-via": routers})
		}
		w.wantServed(ask(via("first"), router, &request{}), "a", 0)
		sent, headers := tap.last()
		want(w, "labels", len(sent.GetMetadata().GetLabels()), 0)
		w.wantError(ask(via(headers["allocrouter-via"]...), router, &request{}), allocator.ErrNoCapacity, codes.ResourceExhausted, "loop")
		w.wantError(ask(via("1", "2", "3", "4"), router, &request{}), allocator.ErrNoCapacity, codes.ResourceExhausted, "loop")

		a.LoseReplies(1)
		w.wantError(ask(via("first"), router, &request{}), allocator.ErrOutcomeUnknown, codes.Unknown)
		want(w, "calls to b", b.Calls(), 0)
	})
}
