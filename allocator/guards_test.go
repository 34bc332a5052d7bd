package allocator_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// Each test here fails without one guard against marking or losing a server.
// Package recovery tests those of the search one by one.

func TestAReplyThatComesAfterItsCallerLeftIsAnOrphan(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		inner := w.router(allocator.WithoutLabels())
		ctx, leave := context.WithCancel(w.Context())
		defer leave()
		local := localFunc(func(ctx context.Context, req *request) (*reply, error) {
			defer leave()
			return inner.Allocate(ctx, req)
		})
		router := w.routerFor([]policy.Policy{{Name: "home", Weight: 1, TargetNamespace: "default"}}, allocator.WithLocal(local))
		w.wantError(ask(ctx, router, &request{}), allocator.ErrOutcomeUnknown, codes.Canceled, "after the caller had left")
		w.pass(time.Minute)
		want(w, "orphan", w.wantOrphan(allocator.OrphanMarked, "no caller").Server.GetGameServerName(), w.onlyAllocated(a).Name)
	})
}

func TestNothingIsMarkedWhileACallWithItsKeyIsUnderWay(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		router := w.router(allocator.WithMaxPasses(1))
		tap.landLate(500 * time.Millisecond)
		w.wantError(w.ask(router, key("m")), allocator.ErrOutcomeUnknown, codes.Unknown)
		tap.run(func(req *request, serve func() (any, error)) (any, error) {
			if req.GetMetadata().GetLabels()["allocrouter/key"] != "" {
				time.Sleep(5 * time.Second) // the repeat is slow, and the search is not
			}
			return serve()
		})
		got := w.wantServed(w.ask(router, key("m")), "a", 6*time.Second)
		w.pass(time.Hour)
		want(w, "server", got.name(), w.onlyAllocated(a).Name)
		want(w, "orphans", len(w.reported()), 0)
	})
}

func TestAServerThatAnotherRouterGaveOutIsNoOrphan(t *testing.T) {
	for name, again := range map[string]func(*world) answer{
		"to the same key": func(w *world) answer { return w.ask(w.router(), key("m")) },
		"to a backfill":   func(w *world) answer { return ask(w.Context(), w.router(), roomRequest()) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var tap tap
				a := w.cluster("a", tap.option())
				tap.landLate(200 * time.Millisecond)
				w.wantError(w.ask(w.router(), key("m"), allocator.AtMostOnce()), allocator.ErrOutcomeUnknown, codes.Unknown)
				w.pass(200 * time.Millisecond)
				want(w, "server", w.wantServed(again(w), "a", 0).name(), w.onlyAllocated(a).Name)
				w.pass(time.Hour)
				want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
				want(w, "orphans", len(w.reported()), 0)
			})
		})
	}
}

func TestAMarkedServerIsNotFoundByItsKey(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		tap.landLate(200 * time.Millisecond)
		w.ask(w.router(), key("m"), allocator.AtMostOnce())
		w.pass(time.Minute)
		marked := w.wantOrphan(allocator.OrphanMarked, "no caller").Server.GetGameServerName()
		if got := w.wantServed(w.ask(w.router(), key("m")), "a", 0); got.name() == marked {
			w.Errorf("the key got %s, which was reported as safe to delete", marked)
		}
		want(w, "servers", len(a.Allocated()), 2)
	})
}

func TestEveryKindOfSharingKeepsAServerFromBeingMarked(t *testing.T) {
	counts, joins, backfills := roomRequest(), &request{Lists: addPlayer("p")}, roomRequest()
	counts.GameServerSelectors = nil
	backfills.Counters = nil
	for name, req := range map[string]*request{"a counter action": counts, "a list action": joins, "an ALLOCATED selector": backfills} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var tap tap
				w.cluster("a", tap.option())
				tap.landLate(200 * time.Millisecond)
				ask(w.Context(), w.router(), req, allocator.AtMostOnce())
				w.pass(time.Minute)
				w.wantOrphan(allocator.OrphanUnmarked, "other matches")
			})
		})
	}
}

func TestARepeatThatCountsNothingStillClearsAMark(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		first := w.wantServed(ask(w.Context(), w.router(), roomRequest(), key("m")), "a", 0)
		server := w.onlyAllocated(a)
		a.Release(first.name())
		server.Labels["allocrouter/orphan"] = "true"
		a.AddServers(1, server)
		w.wantServed(ask(w.Context(), w.router(), roomRequest(), key("m")), "a", 0)
		want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
	})
}

func TestADeadLocalAllocatorIsEjected(t *testing.T) {
	inWorld(t, func(w *world) {
		alive := false
		local := localFunc(func(context.Context, *request) (*reply, error) {
			if !alive {
				return nil, status.Error(codes.Unavailable, "connection refused")
			}
			return &reply{GameServerName: "gs"}, nil
		})
		home := policy.Policy{Name: "home", Weight: 1, TargetNamespace: "default"}
		router := w.routerFor([]policy.Policy{home, w.cluster("b").Policy(1, 1)}, allocator.WithLocal(local))
		w.wantServed(w.ask(router), "b", 0)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateDown)
		want(w, "attempts", len(w.wantServed(w.ask(router), "b", 0).Attempts), 1)

		alive = true
		w.pass(time.Second)
		w.wantServed(w.ask(router), "home", 0)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateReady)
	})
}

func TestARouterWhoseClustersAreDownIsEjected(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pair(allocatortest.WithInterceptor(answerWith(wire.Unavailable.Status(codes.Unavailable, "no cluster could allocate").Err())))
		router := w.router()
		want(w, "outcome", w.wantServed(w.ask(router), "b", 0).Attempts[0].Outcome, allocator.OutcomeRefused)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateDown)
	})
}
