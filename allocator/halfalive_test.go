package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestImpatientCallersLeaveAClusterThatHangs(t *testing.T) {
	for _, every := range []time.Duration{50 * time.Millisecond, 750 * time.Millisecond} {
		t.Run(fmt.Sprint("a call every ", every), func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, _ := w.cluster("a", batches), w.cluster("b", batches)
				router := w.router()
				a.SetHung(true)
				call := func(int) answer { return w.askWithin(700*time.Millisecond, router) }
				later := w.stream(18*time.Second, every, call)[3*time.Second/every:]
				wantBetween(w, "trials that failed in 15 s", len(later)-count(later, servedBy("b")), 1, 5)
				want(w, "logged", w.logged("has been answered"), 1)

				a.SetHung(false)
				back := w.stream(9*time.Second, every, call)[6*time.Second/every:]
				want(w, "served by a again", count(back, servedBy("a")), len(back))
			})
		})
	}
}

func TestAHangIsJudgedByTheCallsThatStillWait(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.cluster("a", batches), w.cluster("b", batches, allocatortest.WithServers(1500))
		router := w.router()
		a.SetHung(true)
		answers := w.stream(6*time.Second, 5*time.Millisecond, func(int) answer { return w.ask(router) })
		want(w, "served", count(answers, servedBy("b")), len(answers))
		isSlow := func(a answer) bool { return a.took > batchWait }
		wantBetween(w, "calls that waited for a, which hold a server's slots", count(answers, isSlow), 1, 450)
		wantBetween(w, "slow calls after 3 s", count(answers[600:], isSlow), 0, 2)
	})
}

func TestASlowClusterKeepsItsTrafficOnceItHasAnswered(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetDelay(4 * time.Second)
		router := w.router()
		answers := w.stream(30*time.Second, 200*time.Millisecond, func(int) answer { return w.ask(router) })
		want(w, "served by a after its first answer", count(answers[25:], servedBy("a")), len(answers[25:]))
		want(w, "servers taken", len(a.Allocated())+len(b.Allocated()), len(answers))
	})
}

func TestAnEmptySuccessIsNoCapacity(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", allocatortest.WithServers(0), allocatortest.WithNoServerCode(codes.OK), tap.option())
		router := w.router(allocator.WithMaxPasses(1))
		w.wantError(w.ask(router), allocator.ErrNoCapacity, codes.ResourceExhausted)

		tap.landLate(time.Hour)
		w.wantError(w.ask(router), allocator.ErrOutcomeUnknown, codes.Unknown) // the lookups miss
		w.pass(5 * time.Minute)
		w.wantOrphan(allocator.OrphanUnresolved, "never showed")

		a.AddServers(1, allocatortest.GameServer{})
		want(w, "a room, after its key's lookup", w.wantServed(ask(w.Context(), router, roomRequest(), key("m")), "a", 0).name(), "a-1")
	})
}

func TestARepeatAsksTheClusterOfItsOpenAttemptFirst(t *testing.T) {
	for name, req := range map[string]*request{"one match a server": {}, "rooms": roomRequest()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair()
				router := w.router()
				if len(req.GetCounters()) > 0 { // its lookup by key must not meet the delay
					a.LoseReplies(1)
					a.SetDelay(40 * time.Millisecond)
					time.AfterFunc(60*time.Millisecond, func() { a.SetDown(true) })
				} else {
					goDownAfterAllocating(a)
				}
				repeat := func() answer { return ask(w.Context(), router, req, key("m"), allocator.AtMostOnce()) }
				w.wantError(repeat(), allocator.ErrOutcomeUnknown, codes.Unknown)
				w.pass(10 * time.Second)
				w.wantError(repeat(), allocator.ErrOutcomeUnknown, codes.Unknown, "an earlier attempt")

				a.SetDown(false)
				w.pass(50 * time.Millisecond)
				preferB := allocator.Prefer(allocator.Preference{Values: []string{"b"}})
				got := w.wantServed(ask(w.Context(), router, req, key("m"), allocator.AtMostOnce(), preferB), "a", time.Second)
				w.pass(time.Hour)
				want(w, "server", got.name(), w.onlyAllocated(a).Name)
				want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, int64(len(req.GetCounters())))
				want(w, "calls to b", b.Calls(), 0)
				want(w, "orphans", len(w.reported()), 0)
			})
		})
	}
}

func TestAnAtMostOnceKeyIsFreeOnceItsOrphanIsMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		router := w.router(allocator.WithAtMostOnce())
		tap.landLate(3 * time.Second)
		for range 2 {
			w.wantError(w.ask(router, key("m")), allocator.ErrOutcomeUnknown, codes.Unknown)
		}
		w.pass(time.Minute)
		marked := w.wantOrphan(allocator.OrphanMarked, "no caller").Server.GetGameServerName()
		want(w, "a new server", w.wantServed(w.ask(router, key("m")), "a", 0).name() != marked, true)
		want(w, "servers", len(a.Allocated()), 2)
	})
}

func withSeats(seats int64) allocatortest.GameServer {
	return allocatortest.GameServer{Allocated: true, Lists: map[string]allocatortest.List{"players": {Capacity: seats}}}
}

func TestBackfillsInOneBatchAreAllServed(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair(batches, allocatortest.WithServers(0))
		a.AddServers(1, withSeats(9))
		b.AddServers(1, withSeats(9))
		router := w.router()
		for _, got := range w.askAtOnce(4, func(i int) answer { return ask(w.Context(), router, backfillRequest(fmt.Sprint("p", i))) }) {
			w.wantServed(got, "a", 4*batchWait)
		}
		want(w, "players", len(w.onlyAllocated(a).Lists["players"].Values), 4)
		want(w, "calls to b", b.Calls(), 0)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateReady)
	})
}

func TestBackfillsPastTheLastSeatAreTold(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", batches, allocatortest.WithServers(0))
		a.AddServers(1, withSeats(2))
		router := w.router()
		answers := w.askAtOnce(4, func(i int) answer { return ask(w.Context(), router, backfillRequest(fmt.Sprint("p", i))) })
		want(w, "served", count(answers, servedBy("a")), 2)
		want(w, "told in the batch that took the last seat", count(answers, func(a answer) bool {
			return errors.Is(a.err, allocator.ErrNoCapacity) && a.took <= 2*batchWait
		}), 2)
	})
}

func TestAFailoverThatCannotBeAnsweredInTimeIsNotSent(t *testing.T) {
	for _, every := range []time.Duration{time.Microsecond, 20 * time.Millisecond} {
		inWorld(t, func(w *world) {
			for _, name := range []string{"a", "b", "c"} {
				w.cluster(name, batches, allocatortest.WithServers(0))
				w.pass(170 * time.Millisecond) // so that their batches are not in step
			}
			router := w.router()
			answers := w.stream(150*every, every, func(int) answer { return w.askWithin(time.Second, router) })
			unknown := count(answers, func(a answer) bool { return slices.Contains(a.outcomes(), allocator.OutcomeUnknown) })
			wantBetween(w, fmt.Sprint("unknown outcomes, with a call every ", every), unknown, 0, 15)
			wantBetween(w, "searches", router.Status().OrphanSearches, 0, 15)
		})
	}
}

func TestAFailoverThatIsNotSentForLackOfTimeSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", batches, noServers)
		b := w.cluster("b", batches)
		got := w.askWithin(batchWait+batchWait/5, w.router())
		want(w, fmt.Sprintf("%q says so", got.err), strings.Contains(got.err.Error(), "not sent: too little time was left"), true)
		want(w, "requests to b", b.Calls(), 0)
	})
}

func TestSearchesArePacedForEachCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(batches)
		router := w.router()
		a.SetSilent(true)
		time.AfterFunc(2*time.Second, func() { a.SetSilent(false) })
		w.askAtOnce(300, func(i int) answer { return w.ask(router, key(fmt.Sprint(i))) })
		wantBetween(w, "searches", router.Status().OrphanSearches, 100, 300)
		w.pass(2 * time.Second)
		for range 6 {
			before := a.Scans()
			w.pass(10 * time.Second)
			wantBetween(w, "selectors scanned in 10 s", a.Scans()-before, 0, 420) // 20 a second, and as many marks
		}
		w.pass(5 * time.Minute)
		want(w, "reported", len(w.reported()), w.logged("searching for the server"))
		for _, gs := range a.Allocated() {
			want(w, "mark", gs.Labels["allocrouter/orphan"], "true")
		}
	})
}

func TestRequestsThatCanOnlyHarmAreRefusedUnsent(t *testing.T) {
	annotated := func(size int) *request {
		return &request{Metadata: &allocationpb.MetaPatch{Annotations: map[string]string{"a": strings.Repeat("x", size-1)}}}
	}
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router := w.router()
		for phrase, req := range map[string]*request{
			"metadata.annotations has 262100 bytes": annotated(262_100),
			"more than 1024 selectors":              {GameServerSelectors: make([]*selector, 400_000)},
			"more than 16384":                       {Priorities: make([]*allocationpb.Priority, 20_000)},
		} {
			w.wantError(ask(context.Background(), router, req), allocator.ErrInvalidRequest, codes.InvalidArgument, phrase)
		}
		want(w, "calls", a.Calls(), 0)
		w.wantServed(ask(w.Context(), router, annotated(255<<10)), "a", 0)
	})
}

func TestAnAgonesTooOldForRecoveryIsWarnedOfOnce(t *testing.T) {
	for version, warnings := range map[string]int{"1.32": 1, "1.33": 0} {
		inWorld(t, func(w *world) {
			w.cluster("a", allocatortest.WithVersion(version))
			router := w.router()
			for range 3 {
				w.wantServed(w.ask(router), "a", 0)
			}
			want(w, "warnings for "+version, w.logged("older than 1.33"), warnings)
		})
	}
}
