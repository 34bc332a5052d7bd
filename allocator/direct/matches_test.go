package direct_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

type (
	ref   = allocationpb.AllocationRef
	state = allocationpb.AllocationStatus_State
)

const (
	unknown  = allocationpb.AllocationStatus_UNKNOWN
	notSeen  = allocationpb.AllocationStatus_NOT_SEEN
	running  = allocationpb.AllocationStatus_RUNNING
	ended    = allocationpb.AllocationStatus_ENDED
	released = allocationpb.AllocationStatus_RELEASED
	shared   = allocationpb.AllocationStatus_SHARED
	kept     = allocationpb.AllocationStatus_KEPT

	first = "gs-00000"
)

func (w *world) attempt(id string) *ref { return &ref{Namespace: w.Namespace, Attempt: id} }
func (w *world) key(key string) *ref    { return &ref{Namespace: w.Namespace, KeyId: "id-" + key} }

func (w *world) given(id, server string) *ref {
	return &ref{Namespace: w.Namespace, Attempt: id, GameServerName: server}
}

func (r *replica) wantState(want state, got *allocationpb.AllocationStatus, err error) *reply {
	r.world.Helper()
	hasServer := want == running || want == shared || want == kept
	if err != nil || got.GetState() != want || hasServer != (got.GetServer() != nil) {
		r.world.Errorf("got %.300v and %v, want %v", got, err, want)
	}
	return got.GetServer()
}

func (r *replica) inspect(allocation *ref, want state) *reply {
	r.world.Helper()
	got, err := r.Inspect(r.world.Context(), &allocationpb.InspectRequest{Allocation: allocation})
	return r.wantState(want, got, err)
}

func (r *replica) giveBack(allocation *ref, want state) {
	r.world.Helper()
	got, err := r.GiveBack(r.world.Context(), &allocationpb.GiveBackRequest{Allocation: allocation})
	r.wantState(want, got, err)
}

func (r *replica) giveBackOrphan(allocation *ref, want state) {
	r.world.Helper()
	got, err := r.GiveBack(r.world.Context(), &allocationpb.GiveBackRequest{Allocation: allocation, Orphan: true})
	r.wantState(want, got, err)
}

func (w *world) wantStored(name, state string, roomsTaken int64, players ...string) {
	w.Helper()
	gs := w.Get(name)
	if gs.Status.State != state || rooms(gs) != roomsTaken || !slices.Equal(gs.Status.Lists["players"].Values, players) {
		w.Errorf("%s is %s with %d rooms and %v, want %s with %d and %v",
			name, gs.Status.State, rooms(gs), gs.Status.Lists["players"].Values, state, roomsTaken, players)
	}
}

func adding(players ...string) string {
	return `"lists": {"players": {"addValues": ["` + strings.Join(players, `", "`) + `"]}}`
}

const aBackfill = `"gameServerSelectors": [{"gameServerState": "ALLOCATED"}]`

func TestInspectGivesARunningMatchItsOwnLabelsAndCurrentCounts(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r, other := w.replica(), w.replica()
	r.allocate(keyedRoom("k1", "a1"))
	r.allocate(aRoom, labelled("attempt", "a2"))
	w.Patch(first, `{"status": {"counters": {"rooms": {"count": 7}}}}`)
	version := w.Get(first).ResourceVersion
	for _, got := range []*reply{
		other.inspect(w.attempt("a1"), running), other.inspect(w.key("k1"), running), other.inspect(w.given("a1", first), running),
		other.allocate(lookup("key.k1", "k1")),
	} {
		labels := got.GetMetadata().GetLabels()
		count := got.GetCounters()["rooms"].GetCount().GetValue()
		if labels["allocrouter/attempt"] != "a1" || labels["allocrouter/key-id"] != "id-k1" || count != 7 {
			t.Errorf("got %v", got)
		}
	}
	if labels := other.inspect(w.attempt("a2"), running).GetMetadata().GetLabels(); labels["allocrouter/key-id"] != "" {
		t.Errorf("a match with no key has the labels %v", labels)
	}
	other.inspect(w.attempt("a3"), notSeen)
	other.inspect(w.key("k3"), notSeen)
	if w.Get(first).ResourceVersion != version {
		t.Error("looking has changed the server")
	}
}

func TestAMatchThatIsOverHasEndedAndIsNotTouched(t *testing.T) {
	backToReady := func(w *world) { w.Patch(first, `{"status": {"state": "Ready"}}`) }
	for name, end := range map[string]func(*world){
		"crashed":       func(w *world) { w.Patch(first, `{"status": {"state": "Unhealthy"}}`) },
		"shut down":     func(w *world) { w.Patch(first, `{"status": {"state": "Shutdown"}}`) },
		"being deleted": func(w *world) { w.Delete(first) },
		"Ready":         backToReady,
		"taken again by us": func(w *world) {
			backToReady(w)
			w.replica().allocate(aServer, labelled("attempt", "a2"))
		},
		"taken again by another": func(w *world) {
			backToReady(w)
			w.Patch(first, allocation(w.Get(first), 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			gs := fleet(1)[0]
			gs.Finalizers = []string{"agones.dev/controller"}
			w := newWorld(t, gs)
			stale := w.replica()
			stale.allocate(aServer, labelled("attempt", "a1"))
			defer stale.holdWatches()()
			end(w)
			version := w.Get(first).ResourceVersion
			stale.giveBack(w.given("a1", first), ended)
			stale.inspect(w.given("a1", first), ended)
			w.replica().giveBack(w.given("a1", first), ended)
			if w.Get(first).ResourceVersion != version {
				t.Error("the server has changed")
			}
		})
	}
}

func TestADeletedServerHasEndedOnlyForWhoWasGivenIt(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.allocate(aServer, labelled("attempt", "a1"))
	w.Delete(first)
	r.inspect(w.given("a1", first), ended)
	r.inspect(w.attempt("a1"), notSeen)
}

func TestAStaleReplicaDoesNotDenyAnAllocation(t *testing.T) {
	w := newWorld(t, fleet(2)...)
	r, stale := w.replica(), w.replica()
	defer stale.lagWatches()()
	name := r.allocate(aServer, labelled("attempt", "a1")).GetGameServerName()
	r.inspect(w.attempt("other"), notSeen) // and so the API server's watches have the write
	_, err := stale.Inspect(t.Context(), &allocationpb.InspectRequest{Allocation: w.attempt("a1")})
	wantStatus(t, err, codes.Unavailable)
	stale.inspect(w.given("a1", name), running)
}

func TestAnotherNamespacesWritesDoNotMakeAMissWait(t *testing.T) {
	w := newWorld(t)
	r := w.replica()
	newWorld(t, fleet(1)...)
	r.inspect(w.attempt("a1"), notSeen)
	r.wantError(aServer, codes.ResourceExhausted)
}

func TestInspectWaitsForAWriteInFlight(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	var inspecting sync.WaitGroup
	r.failWrites(once(func(_ *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		inspecting.Go(func() { r.inspect(w.attempt("a1"), running) })
		w.events() // which takes a while
		return forward()
	}))
	r.allocate(aServer, labelled("attempt", "a1"))
	inspecting.Wait()
}

func TestAWholeServerIsShutDown(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	w.replica().allocate(aServer, adding("ann", "bo"), labelled("attempt", "a1", "key", "k1", "key-id", "id-k1"))
	r := w.replica()
	r.failWrites(once(storeAndFail))
	r.giveBack(w.key("k1"), released)
	w.wantStored(first, "Shutdown", 0, "ann", "bo")
	r.giveBack(w.given("a1", first), released)
	r.inspect(w.attempt("a1"), released)
}

func TestAWholeServerThatOthersHaveHadIsNotShutDown(t *testing.T) {
	for name, backfill := range map[string]func(*world, *replica){
		"through us":      func(_ *world, r *replica) { r.allocate(aBackfill) },
		"through another": func(w *world, _ *replica) { w.Patch(first, allocation(w.Get(first), rooms(w.Get(first)))) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fleet(1)...)
			r := w.replica()
			r.allocate(aServer, adding("ann"), labelled("attempt", "a1"))
			backfill(w, r)
			r.giveBack(w.given("a1", first), shared)
			w.wantStored(first, "Allocated", 0, "ann")

			w.Patch(first, `{"status": {"state": "Ready"}}`)
			r.inspect(w.given("a1", first), ended) // which reads the server, so the index need not wait for its watch
			r.allocate(aServer, `"counters": {"rooms": {"action": "Increment", "amount": 3}}`, labelled("attempt", "a2"))
			backfill(w, r)
			r.giveBack(w.given("a2", first), released)
			w.wantStored(first, "Allocated", 0, "ann")
		})
	}
}

func TestARoomIsGivenBackOnceThroughAnyReplica(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	replicas := w.replicas(3)
	for i := range 4 {
		replicas[0].allocate(keyedRoom(fmt.Sprint("k", i), fmt.Sprint("a", i)))
	}
	allocatedAt := w.Get(first).Annotations[lastAllocated]
	var calls sync.WaitGroup
	for i := range 9 {
		calls.Go(func() { replicas[i%3].giveBack(w.key("k1"), released) })
	}
	calls.Wait()
	w.wantStored(first, "Allocated", 3)
	if w.Get(first).Annotations[lastAllocated] != allocatedAt {
		t.Error("the game saw an allocation")
	}

	r := w.replica()
	r.wantError(lookup("key.k1", "k1"), codes.ResourceExhausted)
	r.allocate(keyedRoom("k1", "again"))
	r.giveBack(w.attempt("a1"), released) // a late repeat
	r.inspect(w.key("k1"), running)
	w.wantStored(first, "Allocated", 4)
}

func TestSeatsAreGivenBackAsFarAsTheyWereTaken(t *testing.T) {
	gs := fleet(1)[0]
	gs.Status.State = "Allocated"
	gs.Status.Lists = map[string]list{"players": {Capacity: 4, Values: []string{"ann"}}}
	gs.Status.Counters = map[string]counter{"rooms": {Count: 8, Capacity: 10}}
	w := newWorld(t, gs)
	r := w.replica()
	r.allocate(aBackfill, adding("ann", "bo", "cy", "di", "ed"), labelled("attempt", "a1"),
		`"counters": {"rooms": {"action": "Increment", "amount": 5}}`)
	w.Patch(first, `{"status": {"lists": {"players": {"values": ["ann", "bo", "di"]}}}}`)
	r.allocate(aBackfill, adding("cy"), labelled("attempt", "a2")) // who left, and came back with another party
	r.giveBack(w.attempt("a1"), released)
	w.wantStored(first, "Allocated", 8, "ann", "cy")
}

func TestAnOrphanThatACallerMayHaveIsKept(t *testing.T) {
	for name, keep := range map[string]func(*world, *replica){
		"by Inspect": func(w *world, r *replica) {
			got, err := r.Inspect(w.Context(), &allocationpb.InspectRequest{Allocation: w.attempt("a1"), Keep: true})
			r.wantState(running, got, err)
		},
		"by its label":      func(_ *world, r *replica) { r.allocate(lookup("attempt", "a1"), labelled("attempt", "a1-kept")) },
		"by a repeat":       func(_ *world, r *replica) { r.allocate(keyedRoom("k1", "a2")) },
		"by Agones' lookup": func(w *world, _ *replica) { w.Patch(first, allocation(w.Get(first), 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fleet(1)...)
			r := w.replica()
			r.allocate(keyedRoom("k1", "a1"))
			keep(w, r)
			r.allocate(keyedRoom("k3", "a3"))
			r.giveBackOrphan(w.attempt("a1"), kept)
			r.giveBackOrphan(w.attempt("a3"), released)
			w.wantStored(first, "Allocated", 1)
			r.giveBack(w.attempt("a1"), released)
			w.wantStored(first, "Allocated", 0)
		})
	}
}

func TestWhatTheRecordCannotVouchForIsUnknown(t *testing.T) {
	gs := fleet(1)[0].WithLabels(map[string]string{"allocrouter/attempt": "agones"})
	gs.Status.State = "Allocated"
	w := newWorld(t, gs)
	r := w.replica()
	r.giveBack(w.attempt("agones"), unknown)
	r.allocate(aRoom, labelled("attempt", "a1"))
	r.giveBack(w.given("agones", first), unknown) // its label is overwritten, but it may well be running
	r.inspect(w.attempt("a1"), running)

	// The allocator that opened the server may have opened it again.
	w.Patch(first, allocation(w.Get(first), 1))
	r.giveBack(w.attempt("a1"), unknown)
	r.allocate(aRoom, labelled("attempt", "a2"))
	r.giveBack(w.attempt("a1"), unknown)
	w.wantStored(first, "Allocated", 2)
}

func TestAClientReachesOnlyItsOwnAllocations(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	ann, bo := wire.WithScope(t.Context(), "ann"), wire.WithScope(t.Context(), "bo")
	_, err := r.Allocate(ann, w.request(keyedRoom("k1", "a1")))
	w.must(err)
	_, err = r.GiveBack(bo, &allocationpb.GiveBackRequest{Allocation: w.attempt("a1")})
	wantStatus(t, err, codes.PermissionDenied)
	got, err := r.GiveBack(bo, &allocationpb.GiveBackRequest{Allocation: w.key("k1")})
	r.wantState(notSeen, got, err)
	r.inspect(w.key("k1"), running)
	got, err = r.GiveBack(ann, &allocationpb.GiveBackRequest{Allocation: w.key("k1")})
	r.wantState(released, got, err)
}

func TestABadReferenceIsRefused(t *testing.T) {
	w := newWorld(t)
	r := w.replica()
	for field, bad := range map[string]*ref{
		"namespace": {Attempt: "a1"}, "attempt": w.attempt(""), "game_server_name": w.given("a1", "../fleets"),
	} {
		_, err := r.Inspect(t.Context(), &allocationpb.InspectRequest{Allocation: bad})
		wantStatus(t, err, codes.InvalidArgument, field)
	}
}

func TestWhatACallerWhoLeftWasGivenComesBack(t *testing.T) {
	w := newWorld(t, fleet(3)...)
	for _, fields := range []string{aServer, aRoom, aServer + "," + labelled("attempt", "a1")} {
		r := w.replica()
		ctx, leave := context.WithCancel(t.Context())
		returned := make(chan struct{})
		r.failWrites(once(func(_ *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
			leave()
			<-returned
			return forward()
		}))
		_, err := r.Allocate(ctx, w.request(fields))
		wantStatus(t, err, codes.Canceled)
		close(returned)
		w.must(r.Close())
	}
	w.wantStored("gs-00000", "Shutdown", 0)
	w.wantStored("gs-00001", "Allocated", 0)
	w.wantStored("gs-00002", "Allocated", 0) // its router will ask for it
}
