package direct_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

func TestABurstTakesEachServerOnce(t *testing.T) {
	for _, count := range []int{1, 3} {
		t.Run(fmt.Sprintf("replicas=%d", count), func(t *testing.T) {
			w := newWorld(t, fleet(200)...)
			given, failures := w.burst(w.replicas(count), 230, aServer)
			if allocated := w.allocated(); len(given) != 200 || len(allocated) != 200 || len(failures) != 30 {
				t.Errorf("%d servers were given, %d are allocated and %d calls failed; want 200, 200 and 30", len(given), len(allocated), len(failures))
			}
			for _, err := range failures {
				wantStatus(t, err, codes.ResourceExhausted)
			}
		})
	}
}

func TestABurstOfRoomsFillsServersBeforeItOpensMore(t *testing.T) {
	for count, most := range map[int]int{1: 30, 3: 35} {
		t.Run(fmt.Sprintf("replicas=%d", count), func(t *testing.T) {
			w := newWorld(t, fleet(100)...)
			given, failures := w.burst(w.replicas(count), 300, aRoom)
			w.wantRooms(given)
			if len(failures) > 0 || len(given) > most {
				t.Errorf("300 rooms opened %d servers and %d failed, want at most %d and none: %.300v",
					len(given), len(failures), most, errors.Join(failures...))
			}
		})
	}
}

func TestTheLastRoomsAreFoundThroughThreeReplicas(t *testing.T) {
	w := newWorld(t, fleet(15)...)
	given, failures := w.burst(w.replicas(3), 150, aRoom)
	w.wantRooms(given)
	if len(failures) > 0 {
		t.Errorf("%d calls failed although there was a room for each, the first with %v", len(failures), failures[0])
	}
}

// wantRooms checks that each server counts the rooms that callers were given there.
func (w *world) wantRooms(given map[string]int64) {
	w.Helper()
	for _, gs := range w.List() {
		if rooms(gs) != given[gs.Name] || (gs.Status.State == "Allocated") != (rooms(gs) > 0) {
			w.Errorf("%s is %s and counts %d rooms, and was given to %d callers", gs.Name, gs.Status.State, rooms(gs), given[gs.Name])
		}
	}
}

// BenchmarkBurst sends 500 requests at once, and then makes 500 bare writes at once for comparison.
func BenchmarkBurst(b *testing.B) {
	const calls = 500
	for _, kind := range []struct{ name, request string }{{"servers", aServer}, {"rooms", aRoom}} {
		for _, count := range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/replicas=%d", kind.name, count), func(b *testing.B) {
				var ours, bare time.Duration
				var opened, writes int64
				for range b.N {
					bare += bareBurst(newWorld(b, fleet(calls)...))
					w := newWorld(b, fleet(calls)...)
					replicas := w.replicas(count)
					began := time.Now()
					given, failures := w.burst(replicas, calls, kind.request)
					ours += time.Since(began)
					if len(failures) > 0 {
						b.Fatal(failures[0])
					}
					opened += int64(len(given))
					for _, r := range replicas {
						writes += r.writes.Load()
						r.Close()
					}
				}
				b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
				b.ReportMetric(float64(ours)/float64(bare), "x-bare")
				b.ReportMetric(float64(opened)/float64(b.N), "servers")
				b.ReportMetric(float64(writes)/float64(b.N), "writes")
			})
		}
	}
}

// bareBurst allocates all of a world's servers at once, with one conditional write each and as the same service account.
func bareBurst(w *world) time.Duration {
	client := controlplane.NewGameServers(w, w.cluster.Config(w.token), w.Namespace)
	servers := client.List()
	var writes errgroup.Group
	began := time.Now()
	for _, gs := range servers {
		writes.Go(func() error { return client.TryPatch(gs.Name, allocation(gs, rooms(gs))) })
	}
	w.must(writes.Wait())
	return time.Since(began)
}

// allocation is the patch with which another allocator takes a server, if it is still as it was read.
func allocation(gs gameServer, rooms int64) string {
	return fmt.Sprintf(`{"metadata": {"resourceVersion": %q, "annotations": {%q: %q}},
		"status": {"state": "Allocated", "counters": {"rooms": {"count": %d}}}}`,
		gs.ResourceVersion, lastAllocated, time.Now().Format(time.RFC3339Nano), rooms)
}
