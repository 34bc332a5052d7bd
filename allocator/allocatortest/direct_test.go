package allocatortest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	pb "github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// directWorld is a cluster of one server, whose first replica is the in-process allocator and whose second is Agones'.
type directWorld struct {
	*testing.T
	fixture
	ours, agones client
	service      *pb.ClusterServiceClient
}

func inDirectWorld(t *testing.T, test func(w directWorld)) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, allocatortest.WithServers(1), allocatortest.WithEndpoints(2), allocatortest.WithDirect(0),
			allocatortest.WithBatches(500*time.Millisecond))
		ours := f.dial(t)
		test(directWorld{t, f, ours, f.dialAs(t, f.Secret(), 1), pb.NewClusterServiceClient(ours)})
	})
}

// tagged is a request for a whole server, as a router labels it. With a key, it first looks for that key's server.
func tagged(attempt, key string) *pb.AllocationRequest {
	req := labelling("allocrouter/attempt", attempt)
	req.GameServerSelectors = []*pb.GameServerSelector{{}}
	if key != "" {
		req.Metadata.Labels["allocrouter/key"] = key
		req.Metadata.Labels["allocrouter/key-id"] = "id-" + key
		req.Metadata.Labels["allocrouter/key."+key] = key
		ofKey := &pb.GameServerSelector{GameServerState: pb.GameServerSelector_ALLOCATED}
		ofKey.MatchLabels = map[string]string{"allocrouter/key." + key: key}
		req.GameServerSelectors = []*pb.GameServerSelector{ofKey, {}}
	}
	return req
}

// room is tagged for a room and a seat, on a server that may have others.
func room(attempt, key string) *pb.AllocationRequest {
	req := tagged(attempt, key)
	req.GameServerSelectors = append(req.GameServerSelectors, &pb.GameServerSelector{GameServerState: pb.GameServerSelector_ALLOCATED})
	req.Counters = map[string]*pb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(2)}}
	req.Lists = map[string]*pb.ListAction{"players": {AddValues: []string{"host", attempt}}}
	return req
}

func (w directWorld) take(c client, req *pb.AllocationRequest) *pb.AllocationResponse {
	w.Helper()
	reply, err := c.send(w.Context(), req)
	wantCode(w.T, err, codes.OK)
	return reply
}

func (w directWorld) wantState(ref *pb.AllocationRef, want pb.AllocationStatus_State) {
	w.Helper()
	ref.Namespace = "default"
	got, err := w.service.Inspect(w.Context(), &pb.InspectRequest{Allocation: ref})
	if err != nil || got.GetState() != want || (got.GetServer() != nil) != (want == pb.AllocationStatus_RUNNING) {
		w.Errorf("Inspect(%v) = %v, %v; want %v", ref, got, err, want)
	}
}

func (w directWorld) giveBack(attempt string, orphan bool, want pb.AllocationStatus_State) {
	w.Helper()
	got, err := w.service.GiveBack(w.Context(), &pb.GiveBackRequest{
		Allocation: &pb.AllocationRef{Namespace: "default", Attempt: attempt}, Orphan: orphan,
	})
	if err != nil || got.GetState() != want {
		w.Errorf("GiveBack(%s) = %v, %v; want %v", attempt, got.GetState(), err, want)
	}
}

func (w directWorld) wantServer(want string) {
	w.Helper()
	gs, _ := w.Server(only)
	got := fmt.Sprintf("shutdown=%t rooms=%d players=%v", gs.Shutdown, gs.Counters["rooms"].Count, gs.Lists["players"].Values)
	if got != want {
		w.Errorf("the server has %s, want %s", got, want)
	}
}

func TestOnlyTheInProcessAllocatorHasItsServiceAndNoBatches(t *testing.T) {
	inDirectWorld(t, func(w directWorld) {
		began := time.Now()
		w.take(w.ours, room("1", ""))
		w.take(w.ours, room("2", ""))
		if took := time.Since(began); took > 0 {
			w.Errorf("two allocations took %v", took)
		}
		_, err := pb.NewClusterServiceClient(w.agones).Inspect(w.Context(), &pb.InspectRequest{})
		wantCode(w.T, err, codes.Unimplemented)
		_, err = w.service.Inspect(w.Context(), &pb.InspectRequest{})
		wantCode(w.T, err, codes.InvalidArgument)

		w.SetDirect(false)
		synctest.Wait()
		_, err = w.service.Inspect(w.Context(), &pb.InspectRequest{})
		wantCode(w.T, err, codes.Unimplemented)
	})
}

func TestInspectFollowsAMatchToItsEnd(t *testing.T) {
	for name, end := range map[string]func(directWorld){
		"shutdown": func(w directWorld) { w.Release(only) },
		"crash":    func(w directWorld) { w.Crash(only) },
		"ready":    func(w directWorld) { w.ReturnToReady(only) },
		"another client's match": func(w directWorld) {
			w.ReturnToReady(only)
			w.AllocateAsOtherClient(nil)
		},
		"another key's match": func(w directWorld) {
			w.ReturnToReady(only)
			w.take(w.ours, tagged("2", "other"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inDirectWorld(t, func(w directWorld) {
				w.wantState(&pb.AllocationRef{Attempt: "1"}, pb.AllocationStatus_NOT_SEEN)
				w.take(w.ours, tagged("1", "k"))
				w.wantState(&pb.AllocationRef{Attempt: "1"}, pb.AllocationStatus_RUNNING)
				w.wantState(&pb.AllocationRef{KeyId: "id-k"}, pb.AllocationStatus_RUNNING)
				end(w)
				w.wantState(&pb.AllocationRef{Attempt: "1", GameServerName: only}, pb.AllocationStatus_ENDED)
			})
		})
	}
}

func TestTheRecordCannotVouchForAgonesAllocations(t *testing.T) {
	inDirectWorld(t, func(w directWorld) {
		w.take(w.agones, tagged("1", ""))
		w.wantState(&pb.AllocationRef{Attempt: "1"}, pb.AllocationStatus_UNKNOWN)
		w.giveBack("1", false, pb.AllocationStatus_UNKNOWN)
		w.take(w.ours, room("2", "")) // which overwrites its label
		w.wantState(&pb.AllocationRef{Attempt: "1", GameServerName: only}, pb.AllocationStatus_UNKNOWN)
		w.wantAllocated(w.T, 1)
	})
}

func TestAWholeServerIsShutDownUnlessOthersHaveHadIt(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(directWorld)
		want      pb.AllocationStatus_State
	}{
		"nothing":                   {func(directWorld) {}, pb.AllocationStatus_RELEASED},
		"a backfill":                {func(w directWorld) { w.take(w.ours, room("2", "")) }, pb.AllocationStatus_SHARED},
		"a backfill through Agones": {func(w directWorld) { w.take(w.agones, room("2", "")) }, pb.AllocationStatus_SHARED},
	} {
		t.Run(name, func(t *testing.T) {
			inDirectWorld(t, func(w directWorld) {
				w.take(w.ours, tagged("1", ""))
				test.meanwhile(w)
				w.giveBack("1", false, test.want)
				w.giveBack("1", false, test.want)
				if gs, _ := w.Server(only); gs.Shutdown != (test.want == pb.AllocationStatus_RELEASED) {
					w.Errorf("the server is %+v", gs)
				}
			})
		})
	}
}

func TestARoomIsTakenOnceAndGivenBackOnce(t *testing.T) {
	inDirectWorld(t, func(w directWorld) {
		w.take(w.ours, room("1", "a"))
		w.take(w.ours, room("2", "b"))
		w.take(w.ours, room("3", "b"))
		w.wantServer("shutdown=false rooms=4 players=[host 1 2]")

		w.giveBack("2", true, pb.AllocationStatus_KEPT)
		w.giveBack("3", false, pb.AllocationStatus_RELEASED)
		w.giveBack("2", false, pb.AllocationStatus_RELEASED)
		w.wantServer("shutdown=false rooms=2 players=[host 1]")
		if gs, _ := w.Server(only); gs.Labels["allocrouter/key.b"] != "" || gs.Labels["allocrouter/key.a"] != "a" {
			w.Errorf("labels = %v, want only those of key a", gs.Labels)
		}

		w.take(w.ours, room("4", "b"))
		w.giveBack("1", true, pb.AllocationStatus_RELEASED)
		w.wantServer("shutdown=false rooms=2 players=[host 4]")
		w.giveBack("4", false, pb.AllocationStatus_RELEASED)
		w.wantServer("shutdown=false rooms=0 players=[]")
	})
}

func TestWatchSaysWhenThereIsRoom(t *testing.T) {
	inDirectWorld(t, func(w directWorld) {
		w.AddServers(0, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "empty"}})
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		updates := make(chan *pb.CapacityUpdate, 100)
		ended := make(chan error, 1)
		go func() {
			ended <- w.service.Watch(ctx, &pb.WatchRequest{Namespace: "default"}, func(update *pb.CapacityUpdate) error {
				updates <- update
				return nil
			})
		}()
		wantNext := func(within time.Duration, want string) {
			w.Helper()
			began := time.Now()
			update := <-updates
			got := fmt.Sprintf("complete=%t", update.GetComplete())
			for _, f := range update.GetFleets() {
				got += fmt.Sprintf(", %s %d+%d rooms=%d opened=%t",
					f.GetName(), f.GetReady(), f.GetAllocated(), f.GetFreeCounters()["rooms"], f.GetOpened())
			}
			if got != want || time.Since(began) > within {
				w.Errorf("after %v: %s; want within %v: %s", time.Since(began), got, within, want)
			}
		}
		const atOnce = 20 * time.Millisecond
		wantNext(0, "complete=true, arena 1+0 rooms=10 opened=false, empty 0+0 rooms=0 opened=false")
		wantNext(5*time.Second, "complete=false")
		w.take(w.ours, room("1", ""))
		wantNext(atOnce, "complete=false, arena 0+1 rooms=8 opened=true")
		w.take(w.ours, room("2", ""))
		wantNext(time.Second, "complete=false, arena 0+1 rooms=6 opened=false")
		w.giveBack("2", false, pb.AllocationStatus_RELEASED)
		wantNext(atOnce, "complete=false, arena 0+1 rooms=8 opened=true")
		w.ReturnToReady(only)
		wantNext(atOnce, "complete=false, arena 1+0 rooms=8 opened=true")
		w.Crash(only)
		wantNext(time.Second, "complete=false, arena 0+0 rooms=0 opened=false")

		w.Drain(0)
		wantCode(w.T, <-ended, codes.Unavailable)
	})
}
