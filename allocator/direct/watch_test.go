package direct_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// stream is a Watch in progress.
type stream struct {
	world   *world
	updates chan *allocationpb.CapacityUpdate
	ended   chan error
}

func (r *replica) watch() *stream {
	s := &stream{world: r.world, updates: make(chan *allocationpb.CapacityUpdate, 1000), ended: make(chan error, 1)}
	req := &allocationpb.WatchRequest{Namespace: r.world.Namespace}
	go func() {
		s.ended <- r.Watch(r.world.Context(), req, func(u *allocationpb.CapacityUpdate) error {
			s.updates <- u
			return nil
		})
	}()
	return s
}

func (s *stream) next() *allocationpb.CapacityUpdate {
	s.world.Helper()
	select {
	case update := <-s.updates:
		return update
	case err := <-s.ended:
		s.world.Fatalf("the watch ended with %v", err)
	case <-time.After(time.Minute):
		s.world.Fatal("the watch is silent")
	}
	return nil
}

// want checks the next update that has any fleets, but for whether it lists them all.
func (s *stream) want(fields string) {
	s.world.Helper()
	want := new(allocationpb.CapacityUpdate)
	s.world.must(protojson.Unmarshal([]byte("{"+fields+"}"), want))
	got := s.next()
	for i := 0; i < 3 && len(got.GetFleets())+len(got.GetRemoved()) == 0; i++ {
		got = s.next()
	}
	got.ListsAllFleets = false
	if !proto.Equal(got, want) {
		s.world.Errorf("got  %v\nwant %v", got, want)
	}
}

func arena(ready, allocated, freeRooms, freeSeats int, opened bool) string {
	return fmt.Sprintf(`"fleets": [{"name": "arena", "ready": %d, "allocated": %d, "freeCounters": {"rooms": %d},
		"freeLists": {"players": %d}, "opened": %v}]`, ready, allocated, freeRooms, freeSeats, opened)
}

func TestWatchReportsCapacityAndSaysWhenRoomOpens(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fleet(2)...)
	r := w.replica()
	s := w.replica().watch()
	s.want(`"complete": true, ` + arena(2, 0, 20, 20, true))
	r.allocate(aRoom, labelled("attempt", "a1"))
	s.want(arena(1, 1, 19, 20, true))
	r.allocate(aRoom, labelled("attempt", "a2"))
	s.want(arena(1, 1, 18, 20, false))
	r.giveBack(w.attempt("a1"), released)
	s.want(arena(1, 1, 19, 20, true))
	w.Patch("gs-00001", `{"status": {"state": "Reserved"}}`)
	s.want(arena(0, 1, 9, 10, false))
	w.Patch("gs-00001", `{"status": {"state": "Ready"}}`)
	s.want(arena(1, 1, 19, 20, true))
	w.Patch("gs-00001", `{"metadata": {"labels": {"mode": "duel"}}}`)
	s.want(arena(1, 1, 19, 20, true))
	w.Delete("gs-00001")
	s.want(arena(0, 1, 9, 10, false))
	w.Delete(first)
	s.want(`"removed": ["arena"]`)
	if heartbeat := s.next(); len(heartbeat.GetFleets()) > 0 {
		t.Errorf("got %v, want a sign of life", heartbeat)
	}
}

func TestWatchListsEmptyFleetsIfItMay(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.replica().watch()
	w.eventually("it lists all fleets", func() bool { return s.next().GetListsAllFleets() })
	w.cluster.Apply(t, fmt.Appendf(nil, "apiVersion: agones.dev/v1\nkind: Fleet\nmetadata: {name: empty, namespace: %s}", w.Namespace))
	s.want(`"fleets": [{"name": "empty"}]`)
	w.cluster.Kubectl(t, "delete", "fleet", "empty", "-n", w.Namespace)
	s.want(`"removed": ["empty"]`)

	w.grant(`[{apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]}]`)
	s = w.replica().watch()
	if earlier, later := s.next(), s.next(); earlier.GetListsAllFleets() || later.GetListsAllFleets() {
		t.Error("it claims to list all fleets, and may not read them")
	}
}

func TestWatchEndsWhenItCanNoLongerTell(t *testing.T) {
	w := newWorld(t)
	broken, closed := w.replica(), w.replica()
	streams := []*stream{broken.watch(), closed.watch()}
	for _, s := range streams {
		s.next()
	}
	broken.failAll(cut)
	broken.dropWatches()
	w.must(closed.Close())
	for _, s := range streams {
		wantStatus(t, <-s.ended, codes.Unavailable)
	}
	err := w.replica().Watch(t.Context(), &allocationpb.WatchRequest{Namespace: "other"}, nil)
	wantStatus(t, err, codes.PermissionDenied)
}
