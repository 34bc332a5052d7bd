package allocator_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// Each test here fails without one guard around the moment at which a server changes hands.

// olderRouter stores attempts as release 38f8c7d does, with no time and no promise to keep a room.
type olderRouter struct{ store.Store }

var newFields = regexp.MustCompile(`,"sentAt":"[^"]*"|,"returnable":true`)

func (o olderRouter) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	write.Value = newFields.ReplaceAll(write.Value, nil)
	return o.Store.Swap(ctx, id, version, write)
}

func TestARoomOfAnOlderRouterIsOnlyReported(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours)
		memory := seasonedStore()
		client := memory.NewClient()
		older := w.router(allocator.WithStore(olderRouter{client}), patient, unheard)
		w.replica(memory)
		a.SetDelay(time.Minute)
		room := w.start(func() answer { return ask(w.Context(), older, roomRequest()) })
		w.pass(time.Second)
		a.SetDelay(0)
		client.SetState(storetest.Down)
		w.wantServed(room(), "a", time.Minute)
		want(w, "rooms", w.onlyAllocated(a).Counters["rooms"].Count, 1)
		w.wantOrphan(allocator.OrphanUnmarked, "other matches")
	})
}

func TestARoomIsNotGivenBothToItsCallerAndBack(t *testing.T) {
	for name, knowsOurAllocator := range map[string]bool{"its router never reached the service": false, "it no longer does": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a := w.cluster("a", ours)
				memory := seasonedStore()
				client := memory.NewClient()
				var service servicePath
				service.lost.Store(!knowsOurAllocator)
				sender := w.router(append(service.options(), allocator.WithStore(client), patient, unheard)...)
				w.replica(memory)
				w.ask(sender, key("first"))
				w.ask(sender, key("first")) // a repeat asks the service, if it can

				a.SetDelay(time.Minute)
				room := w.start(func() answer { return ask(w.Context(), sender, roomRequest(), allocator.AtMostOnce()) })
				w.pass(time.Second)
				a.SetDelay(0)
				client.SetState(storetest.Down)
				service.lost.Store(true)
				got := room()
				w.pass(time.Minute)
				rooms := int64(0)
				for _, gs := range a.Allocated() {
					rooms += gs.Counters["rooms"].Count
				}
				want(w, "served", got.err == nil, !knowsOurAllocator)
				want(w, "the room is taken", rooms == 1, got.err == nil)
			})
		})
	}
}

// servicePath makes every replica look like Agones' to one router, while it is lost.
type servicePath struct{ lost atomic.Bool }

func (p *servicePath) options() []allocator.Option {
	unary := func(
		ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, do grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		if p.lost.Load() && strings.Contains(method, "ClusterService") {
			return status.Error(codes.Unimplemented, "unknown service")
		}
		return do(ctx, method, req, reply, conn, opts...)
	}
	return []allocator.Option{allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(unary), grpc.WithStreamInterceptor(refuseStreams))}
}

func TestAServerWhoseCallerLeavesWhileTheStoreConfirmsItIsAnOrphan(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		memory := seasonedStore()
		router := w.replica(memory)
		router.onNextReply(func() { memory.SetLatency(600 * time.Millisecond) })
		w.wantError(w.askWithin(time.Second/2, router.Router), allocator.ErrOutcomeUnknown, codes.DeadlineExceeded)
		w.pass(time.Minute)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestAKeyKeepsAServerThatABackfillReachesBeforeItsMark(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		router, backfiller := w.replica(seasonedStore()), w.router()
		match := w.ask(router.Router, key("m"))
		router.onNextReply(func() { ask(w.Context(), backfiller, backfillRequest("ann")) })
		w.wantError(w.release(router.Router, allocator.ByKey("", "m")), allocator.ErrShared, codes.FailedPrecondition)
		want(w, "the key's server", w.find(router.Router, "", "m").name(), match.name())
		want(w, "marked", len(markedIn(a)), 0)
	})
}

func TestAnEndedRoomsKeyIsNotSentBackToItsServer(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(1))
		router := w.router()
		a.ReturnToReady(ask(w.Context(), router, firstRoomRequest(), key("old")).name())
		next := w.wantServed(w.ask(router, key("next")), "a", 0)
		w.wantError(w.release(router, allocator.ByKey("", "old")), allocator.ErrNotFound, codes.NotFound, "free again")
		a.AddServers(1, allocatortest.GameServer{})
		again := w.wantServed(ask(w.Context(), router, firstRoomRequest(), key("old")), "a", 0)
		want(w, "it was sent into the next match", again.name() == next.name(), false)
	})
}

// firstRoomRequest opens a server with its first room.
func firstRoomRequest() *request {
	req := roomRequest()
	req.GameServerSelectors = req.GameServerSelectors[1:]
	return req
}

func TestACallerWhoJoinsATicketCollectsItsServer(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		router := w.router()
		w.ticket(router, "m", &request{})
		joined := w.queueUp(router, 1, &request{}, key("m"))[0]
		a.AddServers(1, allocatortest.GameServer{})
		w.wantServed(joined(), "a", time.Minute)
		w.pass(5 * time.Minute)
		want(w, "marked", len(markedIn(a)), 0)
	})
}

func TestADifferentRequestNeitherEndsATicketNorCollectsItsServer(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", noServers)
		memory := seasonedStore()
		first := w.replica(memory)
		w.ticket(first.Router, "m", &request{})
		first.Close()
		second := w.replica(memory) // it has yet to take the ticket over
		w.wantError(ask(w.Context(), second.Router, fromFleet("duel"), key("m")), allocator.ErrInvalidRequest, codes.InvalidArgument)
		a.AddServers(1, allocatortest.GameServer{})
		w.pass(5 * time.Second)
		w.wantError(ask(w.Context(), second.Router, fromFleet("duel"), key("m")), allocator.ErrInvalidRequest, codes.InvalidArgument)
		w.pass(2 * time.Minute)
		w.wantOrphan(allocator.OrphanMarked, "no caller")
	})
}

func TestATicketOutlastsAnOutageInWhichNobodyCouldAsk(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", noServers)
		memory := seasonedStore()
		opener, asked := w.replica(memory), w.replica(memory)
		w.ticket(opener.Router, "m", &request{})
		memory.SetState(storetest.Down)
		w.pass(2 * time.Minute)
		memory.SetState(storetest.Up)
		w.pass(20 * time.Second)
		w.wantPending(w.find(asked.Router, "", "m"))
	})
}

func TestARoomThatALookupFoundIsNotGivenOutUnlessItIsKept(t *testing.T) {
	inWorld(t, func(w *world) {
		frozen := allocatortest.WithServiceInterceptor(answerWith(status.Error(codes.Unavailable, "the API server is frozen")))
		a := w.cluster("a", allocatortest.WithReplicas(2), allocatortest.WithDirect(1), frozen)
		first := w.router()
		w.wantServed(ask(w.Context(), first, roomRequest(), key("m")), "a", 0)
		second := w.router(allocator.WithMaxPasses(1))
		w.pass(2 * time.Second)
		w.wantError(ask(w.Context(), second, roomRequest(), key("m")), allocator.ErrOutcomeUnknown, codes.Unknown, "could not keep it")
		want(w, "rooms", taken(a), 1)
	})
}

func TestAnOverloadedClusterIsSparedMostPrecautionaryLookups(t *testing.T) {
	inWorld(t, func(w *world) {
		var requests tap
		a := w.cluster("a", requests.option(), allocatortest.WithEndlessServers())
		a.SetDelay(1500 * time.Millisecond)
		router := w.replica(storetest.NewMemory()).Router
		w.ask(router)
		w.stream(5*time.Second, 10*time.Millisecond, func(i int) answer { return w.ask(router, key(fmt.Sprint(i))) })
		lookups := 0
		for _, req := range requests.requests {
			lookups += min(len(req.GetGameServerSelectors()), 1)
		}
		wantBetween(w, "requests that looked for their key, of 500", lookups, 100, 125)
	})
}

func TestAKeptServerThatAgonesRelabelsIsNotMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		memory := seasonedStore()
		first, second := w.replica(memory), w.replica(memory)
		tap.landLate(200 * time.Millisecond)
		w.wantError(w.ask(first.Router, key("m"), allocator.AtMostOnce()), allocator.ErrOutcomeUnknown, codes.Unknown)
		w.pass(200 * time.Millisecond)
		taken := w.onlyAllocated(a)
		want(w, "server", w.wantServed(w.ask(second.Router, key("m")), "a", 0).name(), taken.Name)
		a.Update(taken.Name, func(gs *allocatortest.GameServer) { gs.Labels = taken.Labels }) // as its own retry would
		w.pass(time.Minute)
		want(w, "orphan label", w.onlyAllocated(a).Labels["allocrouter/orphan"], "")
	})
}
