package allocatortest_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestAFailedUpdateLeavesOneLabelOnTwoServers(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.FailUpdates(1, time.Second)
		start := time.Now()
		wantCode(t, f.dial(t).allocate(t.Context(), "a"), codes.OK)
		if took := time.Since(start); took != 2*batch {
			t.Errorf("the call took %v, want two batches", took)
		}
		f.wantAllocated(t, 2)
		for _, gs := range f.Allocated() {
			if gs.Labels["match"] != "a" {
				t.Errorf("%s has the labels %v, want the call's", gs.Name, gs.Labels)
			}
		}
		if failed := f.FailedUpdates(); len(failed) != 1 || failed[0].Server != "eu-1" || failed[0].Labels["match"] != "a" {
			t.Errorf("the failed updates are %v, want the call's, of eu-1", failed)
		}
	}, allocatortest.WithBatches(batch))
}

func TestABatchIsServedInOrderOfArrival(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		client := f.dial(t)
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() { _ = client.allocate(t.Context(), strconv.Itoa(i)) })
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
		f.wantAllocated(t, 5)
		for i, gs := range f.Allocated() {
			if gs.Labels["match"] != strconv.Itoa(i) {
				t.Errorf("%s went to call %s, want call %d", gs.Name, gs.Labels["match"], i)
			}
		}
	}, allocatortest.WithBatches(batch))
}

func TestAFailedUpdateHidesItsServerFromOneReplica(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		clients := f.dialEach(t)
		for range 4 {
			wantCode(t, clients[0].allocate(t.Context(), "other"), codes.OK)
		}
		f.FailUpdates(1, time.Minute)
		wantCode(t, clients[0].allocate(t.Context(), "a"), codes.ResourceExhausted)
		f.wantAllocated(t, 5)
		wantCode(t, clients[0].lookUp(t.Context(), "a"), codes.ResourceExhausted)
		time.Sleep(time.Minute)
		wantCode(t, clients[0].lookUp(t.Context(), "a"), codes.OK)

		f.FailUpdates(1, time.Minute)
		wantCode(t, clients[0].lookUp(t.Context(), "a"), codes.ResourceExhausted)
		wantCode(t, clients[1].lookUp(t.Context(), "a"), codes.OK)
	}, allocatortest.WithReplicas(2))
}

func TestFiveFailedUpdatesEndTheCall(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.AddServers(1, allocatortest.GameServer{})
		f.FailUpdates(10, 0)
		wantCode(t, f.dial(t).allocate(t.Context(), "a"), codes.Unknown)
		f.wantAllocated(t, 5)
	})
}

func TestScansCountEachSelectorOfEachTry(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		wantCode(t, c.allocate(t.Context(), "a"), codes.OK)
		keyed := lookup("b")
		keyed.GameServerSelectors = append(keyed.GameServerSelectors, &allocationpb.GameServerSelector{})
		f.FailUpdates(1, 0)
		_, err := c.send(t.Context(), keyed)
		wantCode(t, err, codes.OK)
		if got := f.Scans(); got != 5 {
			t.Errorf("%d scans, want 1 and then twice 2", got)
		}
	})
}
