package allocatortest_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const batch = 500 * time.Millisecond

// dialEach returns a client of each replica behind the first endpoint, in order.
func (f fixture) dialEach(t *testing.T) []client {
	var clients []client
	for range f.Replicas() {
		c := f.dial(t)
		wantCode(t, c.checkHealth(t.Context()), codes.OK)
		clients = append(clients, c)
	}
	return clients
}

func (c client) allocateWithin(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.allocate(ctx, "a")
}

func TestEachConnectionStaysWithOneReplica(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		clients := append(f.dialEach(t), f.dial(t))
		for _, i := range []int{1, 1, 3} {
			wantCode(t, clients[i].allocate(t.Context(), "a"), codes.OK)
		}
		want := []allocatortest.ReplicaStats{{Calls: 1, Connections: 2}, {Calls: 2, Connections: 1}, {Connections: 1}}
		if got := f.Replicas(); !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}, allocatortest.WithReplicas(3))
}

func TestAHungReplicaPassesHealthChecksAndAllocatesAfterwards(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		clients := f.dialEach(t)
		f.SetHung(true, 1)
		wantCode(t, clients[1].allocateWithin(t.Context(), time.Minute), codes.DeadlineExceeded)
		wantCode(t, clients[1].checkHealth(t.Context()), codes.OK)
		wantCode(t, clients[0].allocate(t.Context(), "a"), codes.OK)
		f.wantAllocated(t, 1)

		f.SetHung(false)
		synctest.Wait()
		f.wantAllocated(t, 2)
	}, allocatortest.WithReplicas(2))
}

func TestAHangKeeps101CallsWhoseCallersLeft(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.AddServers(200, allocatortest.GameServer{})
		f.SetHung(true)
		c := f.dial(t)
		var wg sync.WaitGroup
		for range 120 {
			wg.Go(func() { _ = c.allocateWithin(t.Context(), time.Second) }) // the ledger tells how they did
		}
		wg.Wait()
		time.AfterFunc(time.Minute, func() { f.SetHung(false) })
		wantCode(t, c.allocate(t.Context(), "patient"), codes.OK)
		synctest.Wait()
		f.wantAllocated(t, 102)
	})
}

func TestCloseDropsHungCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetHung(true)
		wantCode(t, f.dial(t).allocateWithin(t.Context(), time.Second), codes.DeadlineExceeded)
		f.Close()
		synctest.Wait()
		f.SetHung(false)
		synctest.Wait()
		f.wantAllocated(t, 0)
	})
}

func TestGoAwayThenSilence(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetDelay(time.Second)
		c := f.dial(t)
		inFlight := make(chan error, 1)
		go func() { inFlight <- c.allocate(t.Context(), "a") }()
		synctest.Wait()

		f.GoAwayThenSilence()
		synctest.Wait()
		if state := c.GetState(); state != connectivity.Idle {
			t.Errorf("the client is %v, want it idle after a GOAWAY", state)
		}
		wantCode(t, c.allocateWithin(t.Context(), 3*time.Second), codes.DeadlineExceeded)
		if len(inFlight) > 0 {
			t.Fatalf("the call in flight ended with %v during the silence", <-inFlight)
		}

		f.SetSilent(false)
		wantCode(t, <-inFlight, codes.OK)
		wantCode(t, c.allocate(t.Context(), "b"), codes.OK)
		f.GoAwayThenSilence() // Close has to end this one
	})
}

func TestTheLoserOfAConflictRetriesABatchLater(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		start := time.Now()
		took := make(chan time.Duration)
		for _, c := range f.dialEach(t) {
			go func() {
				_ = c.allocate(t.Context(), "a") // the ledger tells how it did
				took <- time.Since(start)
			}()
		}
		got := []time.Duration{<-took, <-took}
		if want := []time.Duration{batch, 2 * batch}; !slices.Equal(got, want) {
			t.Errorf("the calls took %v, want %v", got, want)
		}
		f.wantAllocated(t, 2)
	}, allocatortest.WithReplicas(2), allocatortest.WithBatches(batch))
}

// Agones had no conflict on one replica, and 9 to 19 in 100 requests on three.
func TestConflictsAt40RequestsASecond(t *testing.T) {
	const requests = 400
	for _, test := range []struct{ replicasUsed, least, most int }{{1, 0, 0}, {3, 9, 19}} {
		synctest.Test(t, func(t *testing.T) {
			f := inMemory(t, allocatortest.WithServers(requests), allocatortest.WithReplicas(3), allocatortest.WithBatches(batch))
			clients := f.dialEach(t)
			random := rand.New(rand.NewPCG(1, 2))
			var wg sync.WaitGroup
			for i := range requests {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / 40))
				wg.Go(func() { _ = clients[i%test.replicasUsed].allocate(t.Context(), "a") }) // the ledger tells how they did
			}
			wg.Wait()
			f.wantAllocated(t, requests)
			conflicts := 0
			for _, r := range f.Replicas() {
				conflicts += r.Conflicts
			}
			if percent := 100 * conflicts / requests; percent < test.least || percent > test.most {
				t.Errorf("%d conflicts in 100 requests, want %+v", percent, test)
			}
		})
	}
}
