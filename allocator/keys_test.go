package allocator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

var key = allocator.IdempotencyKey

func TestCallsWithOneKeyShareOneAllocation(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDelay(time.Second)
		router := w.router()
		answers := append(w.askAtOnce(20, func(int) answer { return w.ask(router, key("m")) }), w.ask(router, key("m")))
		replays := 0
		for _, got := range answers {
			want(w, "server", w.wantServed(got, "a", time.Second).name(), w.onlyAllocated(a).Name)
			if got.server.GameServerName = "changed by its caller"; got.Replayed {
				replays++
			}
		}
		want(w, "replays", replays, 20)
		want(w, "calls", a.Calls(), 1)

		w.pass(time.Hour)
		late := w.ask(router, key("m"))
		want(w, "server after the memory has lapsed", late.name(), w.onlyAllocated(a).Name)
		want(w, "replayed", late.Replayed, false)
	})
}

func TestKeyHoldsThroughASecondRouter(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair()
				first := w.routerFor([]policy.Policy{a.Policy(0, 50), b.Policy(0, 50)})
				second := w.routerFor([]policy.Policy{b.Policy(0, 50), a.Policy(0, 50)})
				var given []answer
				for i := range 20 {
					given = append(given, ask(w.Context(), first, req, key(fmt.Sprint(i))))
				}
				for i, got := range given {
					want(w, "server", w.wantServed(ask(w.Context(), second, req, key(fmt.Sprint(i))), got.Cluster, 0).name(), got.name())
				}
				taken := 0
				for _, gs := range append(a.Allocated(), b.Allocated()...) {
					taken += max(int(gs.Counters["rooms"].Count), 1)
				}
				want(w, "servers or rooms taken", taken, 20)
				want(w, "both clusters serve", min(len(a.Allocated()), len(b.Allocated())) > 0, true)
			})
		})
	}
}

func TestKeyForADifferentRequest(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDelay(time.Second)
		router := w.router()
		for _, after := range []time.Duration{time.Second / 2, time.Minute} {
			time.AfterFunc(after, func() {
				w.wantError(ask(w.Context(), router, roomRequest(), key("m")), allocator.ErrInvalidRequest, codes.InvalidArgument, "different request")
			})
		}
		got := ask(w.Context(), router, fromFleet("arena"), key("m"))
		w.pass(time.Minute)
		respelt := &request{Namespace: "default", RequiredGameServerSelector: fromFleet("arena").GetGameServerSelectors()[0]}
		want(w, "the same request in other words", ask(w.Context(), router, respelt, key("m")).name(), got.name())
		want(w, "calls", a.Calls(), 1)
	})
}

func TestOneCallerLeavingDoesNotFailAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.SetDelay(2 * time.Second)
		router := w.router()
		answers := w.askAtOnce(2, func(i int) answer {
			time.Sleep(time.Duration(i) * time.Millisecond)
			return w.askWithin([]time.Duration{time.Second, time.Minute}[i], router, key("m"))
		})
		w.wantError(answers[0], allocator.ErrOutcomeUnknown, codes.DeadlineExceeded)
		want(w, "the first caller's wait", answers[0].took, time.Second)
		want(w, "server", w.wantServed(answers[1], "a", 2*time.Second).name(), w.onlyAllocated(a).Name)
		w.pass(time.Hour)
		want(w, "orphans", len(w.reported()), 0)
	})
}

func TestCallersOfOneKeyGetTheMorePatientAndCarefulTerms(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		router := w.router()
		joinAHastyCaller := func(match string, opts ...grpc.CallOption) answer {
			go w.askWithin(time.Second/2, router, key(match))
			w.pass(time.Millisecond)
			return w.ask(router, append(opts, key(match))...)
		}
		a.SetDelay(400 * time.Millisecond)
		a.LoseReplies(1)
		want(w, "server", w.wantServed(joinAHastyCaller("first"), "a", time.Second).name(), w.onlyAllocated(a).Name)

		goDownAfterAllocating(a)
		w.wantError(joinAHastyCaller("second", allocator.AtMostOnce()), allocator.ErrOutcomeUnknown, codes.Unknown)
		want(w, "calls to b", b.Calls(), 0)
	})
}

func TestARepeatAnswersForOnlyOneLostCount(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		router, land := w.router(allocator.WithMaxPasses(1)), make(chan struct{})
		tap.run(func(req *request, serve func() (any, error)) (any, error) {
			if len(req.GetCounters()) == 0 {
				return serve()
			}
			go func() { <-land; _, _ = serve() }()
			return nil, status.Error(codes.Unavailable, "upstream timed out")
		})
		for range 2 {
			w.wantError(ask(w.Context(), router, roomRequest(), key("m")), allocator.ErrOutcomeUnknown, codes.Unknown)
		}
		for range 2 {
			land <- struct{}{}
			w.pass(time.Millisecond)
		}
		w.wantServed(ask(w.Context(), router, roomRequest(), key("m")), "a", 0)
		w.pass(time.Hour)
		want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, 2)
		w.wantOrphan(allocator.OrphanUnmarked, "other matches")
	})
}

func TestRepeatClaimsTheServerOfALostCall(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var tap tap
				a := w.cluster("a", tap.option())
				router := w.router(allocator.WithAtMostOnce())
				tap.run(func(_ *request, serve func() (any, error)) (any, error) {
					answer, err := serve()
					if err == nil {
						a.SetDown(true)
					}
					return answer, err
				})
				w.wantError(ask(w.Context(), router, req, key("m")), allocator.ErrOutcomeUnknown, codes.Unknown)
				tap.run(nil)
				a.SetDown(false)
				w.pass(500 * time.Millisecond)
				got := w.wantServed(ask(w.Context(), router, req, key("m")), "a", time.Second)
				w.pass(time.Hour)
				gs := w.onlyAllocated(a)
				want(w, "server", got.name(), gs.Name)
				want(w, "rooms", gs.Counters["rooms"].Count, int64(len(req.GetCounters())))
				want(w, "orphan label", gs.Labels["allocrouter/orphan"], "")
				want(w, "orphans", len(w.reported()), 0)
			})
		})
	}
}

func TestLateLandingDoesNotGetARunningMatchMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		tap.landLate(10 * time.Second)
		w.wantError(w.ask(w.router(), key("m"), allocator.AtMostOnce()), allocator.ErrOutcomeUnknown, codes.Unknown)
		w.wantServed(w.ask(w.router(), key("m")), "a", 0)
		w.pass(time.Hour)
		w.wantOrphan(allocator.OrphanUnmarked, "same key")
		want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
	})
}

func TestAnyStringButTheEmptyOneIsAKey(t *testing.T) {
	keys := []string{" ", "M", "m", "m ", "partie/été 🎮", "\x00\xff\r\n", strings.Repeat("long", 1000)}
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		first, second := w.router(), w.router()
		for _, text := range keys {
			got := w.wantServed(w.ask(first, key(text)), "a", 0)
			want(w, "server by metadata", ask(allocator.OutgoingContext(w.Context(), key(text)), second, &request{}).name(), got.name())
		}
		want(w, "servers", len(a.Allocated()), len(keys))
	})
}

// Game servers keep these labels across an upgrade, so the values here may never change.
func TestLabelsOfTheFirstReleaseAreFound(t *testing.T) {
	match := fromFleet("arena")
	match.Metadata = &allocationpb.MetaPatch{Labels: map[string]string{"mode": "duel", "map": "dust"},
		Annotations: map[string]string{"match": "42"}}
	for _, stored := range []struct {
		req         *request
		label, hash string
	}{
		{&request{}, "allocrouter/key", "8493c17f805b2c5f85f93e339c4bc10a"},
		{match, "allocrouter/key", "2e282da21f88e6f485b97e4422cfff06"},
		{roomRequest(), "allocrouter/key.c19", "8c9447fda44aadf12be1b34697d8a051"},
	} {
		t.Run(stored.label, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a")
				a.AddServers(1, allocatortest.GameServer{Name: "running", Allocated: true,
					Labels: map[string]string{stored.label: stored.hash}, Counters: map[string]allocatortest.Counter{}})
				got := ask(w.Context(), w.router(), proto.CloneOf(stored.req), key("match-42"))
				if !strings.HasPrefix(got.name(), "running") {
					w.Errorf("%s=%s was not found: got %v, %v", stored.label, stored.hash, got.server.GetMetadata().GetLabels(), got.err)
				}
			})
		})
	}
}

func TestRoomsRepeatedAtOnceThroughANewRouterCountOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches)
		room := func(router *allocator.Router, i int) answer {
			return w.wantServed(ask(w.Context(), router, roomRequest(), key(fmt.Sprint("match-", i))), "a", 10*time.Second)
		}
		first := w.router()
		for i := range 12 {
			room(first, i)
		}
		second := w.router()
		w.askAtOnce(12, func(i int) answer { return room(second, i) })
		var rooms int64
		for _, server := range a.Allocated() {
			rooms += server.Counters["rooms"].Count
		}
		want(w, "rooms", rooms, 12)
	})
}
