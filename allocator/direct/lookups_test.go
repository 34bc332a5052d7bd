package direct_test

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
)

func byLabel(name, value string) string {
	return fmt.Sprintf(`{"gameServerState": "ALLOCATED", "matchLabels": {"allocrouter/%s": %q}}`, name, value)
}

func lookup(name, value string) string {
	return `"gameServerSelectors": [` + byLabel(name, value) + `]`
}

// keyedRoom is a request for a room as a router sends it, with its key's selector first.
func keyedRoom(key, attempt string) string {
	selectors := strings.Replace(aRoom, "[", "["+byLabel("key."+key, key)+",", 1)
	return selectors + "," + labelled("attempt", attempt, "key", key, "key."+key, key, "key-id", "id-"+key)
}

func TestALookupChangesNothing(t *testing.T) {
	w := newWorld(t, fleet(2)...)
	r := w.replica()
	name := r.allocate(aServer, labelled("attempt", "a1")).GetGameServerName()
	before := w.Get(name)
	for _, metadata := range []string{labelled(), labelled("attempt", "a1"), labelled("orphan", "")} {
		if got := r.allocate(lookup("attempt", "a1"), metadata); got.GetGameServerName() != name {
			t.Errorf("found %s, want %s", got.GetGameServerName(), name)
		}
	}
	r.wantError(lookup("attempt", "a2"), codes.ResourceExhausted)
	if after := w.Get(name); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the server has changed to %+v", after)
	}

	r.allocate(lookup("attempt", "a1"),
		`"metadata": {"labels": {"allocrouter/orphan": "true"}, "annotations": {"allocrouter/allocated-at": "then"}}`)
	after := w.Get(name)
	if after.Labels["allocrouter/orphan"] != "true" || after.Annotations["allocrouter/allocated-at"] != "then" ||
		after.Annotations[lastAllocated] != before.Annotations[lastAllocated] {
		t.Errorf("got %v and %v, want the mark and the old time", after.Labels, after.Annotations)
	}
	w.must(r.Close())
	if events := w.events(); len(events) != 1 {
		t.Errorf("the events are %v, want the allocation's alone", events)
	}
}

func TestRepeatsOfAKeyAtOnceTakeOneRoom(t *testing.T) {
	w := newWorld(t, fleet(3)...)
	replicas := w.replicas(3)
	var calls sync.WaitGroup
	for i := range 30 {
		calls.Go(func() {
			if _, err := replicas[0].try(keyedRoom("k1", fmt.Sprint("a", i))); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	allocatedAt := w.Get("gs-00000").Annotations[lastAllocated]
	for i, r := range replicas {
		r.allocate(lookup("key", "k1"))
		r.allocate(keyedRoom("k1", fmt.Sprint("b", i)))
	}
	w.wantRooms(map[string]int64{"gs-00000": 1})
	if now := w.Get("gs-00000").Annotations[lastAllocated]; now != allocatedAt {
		t.Errorf("a repeat renewed %s", lastAllocated)
	}
}

func TestASelectorOnOurLabelsWithActionsIsAnAllocation(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.allocate(aServer, labelled("key-id", "m1"))
	got := r.allocate(lookup("key-id", "m1"), `"lists": {"players": {"addValues": ["ann"]}}`)
	if len(got.GetLists()["players"].GetValues()) != 1 {
		t.Errorf("got %v, want the player added", got.GetLists())
	}
}

func TestALookupDoesNotTrustAStaleIndex(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.allocate(aServer, labelled("attempt", "a1"))
	r.wantError(lookup("attempt", "other"), codes.ResourceExhausted) // and so the watch has caught up
	defer r.holdWatches()()
	w.Patch("gs-00000", `{"status": {"state": "Unhealthy"}}`)
	if got, err := r.try(lookup("attempt", "a1")); err == nil {
		t.Errorf("found %s, which has crashed", got.GetGameServerName())
	}
}

func TestALookupMissesAServerThatAnotherHasTakenFromReady(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.allocate(aServer, labelled("attempt", "a1", "key", "k1"))

	w.Patch("gs-00000", allocation(w.Get("gs-00000"), 1)) // a backfill, which leaves the match where it is
	r.allocate(lookup("key", "k1"))
	w.replica().allocate(lookup("key", "k1"))

	w.Patch("gs-00000", `{"status": {"state": "Ready"}}`)
	w.Patch("gs-00000", allocation(w.Get("gs-00000"), 0))
	r.wantError(lookup("key", "k1"), codes.ResourceExhausted)
	w.replica().wantError(lookup("key", "k1"), codes.ResourceExhausted) // it never saw the server Ready
}

func TestALookupMissesAReusedServerThatWeNeverAllocated(t *testing.T) {
	gs := fleet(1)[0].WithLabels(map[string]string{"allocrouter/attempt": "a1"})
	gs.Status.State = "Allocated"
	w := newWorld(t, gs)
	r := w.replica()
	r.allocate(lookup("attempt", "a1"))
	w.Patch(gs.Name, `{"status": {"state": "Ready"}}`)
	w.Patch(gs.Name, allocation(w.Get(gs.Name), 0))
	w.eventually("the lookup misses", func() bool {
		_, err := r.try(lookup("attempt", "a1"))
		return err != nil
	})
	r.wantError(lookup("attempt", "a1"), codes.ResourceExhausted)
}

func TestTakingAServerFromReadyDropsItsEarlierMatches(t *testing.T) {
	old := map[string]string{"allocrouter/key": "k0", "allocrouter/orphan": "true", "allocrouter/trail.a00": "a0", "mode": "duel"}
	gs := fleet(1)[0].WithLabels(old)
	gs.Annotations = map[string]string{"allocrouter/allocated-at": "then", "allocrouter/record": `{"entries": [{"id": "old"}]}`, "own": ""}
	w := newWorld(t, gs)
	r := w.replica()
	r.allocate(aServer, labelled("attempt", "a1"))
	stored := w.Get(gs.Name)
	want := map[string]string{"agones.dev/fleet": "arena", "mode": "duel", "allocrouter/attempt": "a1"}
	if !maps.Equal(stored.Labels, want) || len(stored.Annotations) != 3 || strings.Contains(stored.Annotations["allocrouter/record"], "old") {
		t.Errorf("the server has %v and %v", stored.Labels, stored.Annotations)
	}
	if writes := r.writes.Load(); writes != 1 {
		t.Errorf("that took %d writes", writes)
	}
}
