package allocator_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// A batch hides each server after its first room, so most of a burst hears "no server" from a cluster that has room.
func TestABurstOfRoomsThroughThreeRoutersStaysInTheClusterThatHasThem(t *testing.T) {
	for _, dearer := range []bool{false, true} {
		for _, keyed := range []bool{false, true} {
			t.Run(fmt.Sprintf("a dearer cluster=%t/keyed=%t", dearer, keyed), func(t *testing.T) {
				inWorld(t, func(w *world) {
					a := w.cluster("a", batches, allocatortest.WithServers(3))
					if dearer {
						w.cluster("b", batches)
					}
					memory := seasonedStore()
					routers := []*replica{w.replica(memory), w.replica(memory), w.replica(memory)}
					answers := w.askAtOnce(24, func(i int) answer {
						if keyed {
							return ask(w.Context(), routers[i%3].Router, roomRequest(), key(fmt.Sprint(i)))
						}
						return ask(w.Context(), routers[i%3].Router, roomRequest())
					})
					want(w, "served by a", count(answers, servedBy("a")), 24)
					want(w, "rooms taken in a", taken(a), 24)
				})
			})
		}
	}
}

func TestRoomsThatAreReallyGoneFailOver(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a", batches, allocatortest.WithServers(1)), w.cluster("b", batches)
		memory := seasonedStore()
		routers := []*replica{w.replica(memory), w.replica(memory), w.replica(memory)}
		answers := w.askAtOnce(24, func(i int) answer { return ask(w.Context(), routers[i%3].Router, roomRequest(), key(fmt.Sprint(i))) })
		want(w, "served by a", count(answers, servedBy("a")), 10)
		want(w, "served by b", count(answers, servedBy("b")), 14)
		want(w, "rooms taken", taken(a, b), 24)
	})
}

func TestAHiddenServerIsAskedForAgainWhereOnlyOurAllocatorWasSeen(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", ours, batches, allocatortest.WithServers(1))
		router := w.router(allocator.WithDialOptions(grpc.WithStreamInterceptor(refuseStreams)))
		w.ask(router, key("m"))
		w.find(router, "", "m") // which our allocator answers
		a.SetDirect(false)
		w.pass(5 * time.Second)
		answers := w.askAtOnce(4, func(i int) answer { return ask(w.Context(), router, backfillRequest(fmt.Sprint(i))) })
		want(w, "served", count(answers, servedBy("a")), 4)
	})
}

// The connection that replaces a lost one may reach a replica of Agones', which would apply the counter action again.
func TestARepeatOfALostRoomIsCountedOnceWhereOnlyOurAllocatorWasSeen(t *testing.T) {
	inWorld(t, func(w *world) {
		var serviceFails atomic.Bool
		service := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if serviceFails.Load() {
				return nil, status.Error(codes.Internal, "the service is away")
			}
			return handle(ctx, req)
		}
		a := w.cluster("a", ours, allocatortest.WithServiceInterceptor(service))
		router := w.router(allocator.WithDialOptions(grpc.WithStreamInterceptor(refuseStreams)))
		ask(w.Context(), router, roomRequest(), key("other"))
		w.find(router, "", "other") // which our allocator answers
		a.SetDelay(time.Second)
		impatient, cancel := context.WithTimeout(w.Context(), 100*time.Millisecond)
		defer cancel()
		ask(impatient, router, roomRequest(), key("m"))

		a.SetDelay(0)
		a.SetDirect(false)
		serviceFails.Store(true)
		w.pass(100 * time.Millisecond)
		ask(w.Context(), router, roomRequest(), key("m"))
		want(w, "rooms", taken(a), 2)

		serviceFails.Store(false)
		a.SetDirect(true)
		w.pass(100 * time.Millisecond)
		w.wantServed(ask(w.Context(), router, roomRequest(), key("m")), "a", time.Second)
		w.pass(time.Minute)
		want(w, "rooms in the end", taken(a), 2)
	})
}
