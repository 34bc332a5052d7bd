package idempotency

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func keyNumber(n int) labels.Key {
	key := labels.Key{Label: "request"}
	binary.BigEndian.PutUint64(key.ID[:], uint64(n))
	return key
}

// give is work that allocates server after a second, unless it is cancelled.
func give(server string, inherited bool) func() Work[string] {
	return func() Work[string] {
		return func(ctx context.Context, _ *atomic.Pointer[Limits]) (string, *Allocation) {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return "cancelled", nil
			}
			allocation := &Allocation{KeyLabel: "request", Place: routes.Place{Cluster: "a"}, Inherited: inherited}
			allocation.SetReply(&allocationpb.AllocationResponse{GameServerName: server})
			return server, allocation
		}
	}
}

func TestWorkGoesOnUntilItsLastCallerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, key := NewKeys[string](time.Minute, true), keyNumber(1)
		first, leave := context.WithTimeout(t.Context(), time.Second/4)
		defer leave()
		go func() {
			if _, err := keys.Do(first, key, patient(), give("gs", false)); !errors.Is(err, ErrOthersWaiting) {
				t.Errorf("the first caller got %v", err)
			}
		}()
		synctest.Wait()
		if !keys.InProgress(key.ID) {
			t.Error("the key is not in progress")
		}
		second, leave := context.WithTimeout(t.Context(), time.Second/2)
		defer leave()
		got, err := keys.Do(second, key, patient(), give("another", false))
		if got.Value != "cancelled" || err != nil || keys.InProgress(key.ID) {
			t.Errorf("the last caller got %v, %v", got, err)
		}
	})
}

func TestAnAllocationIsReplayedForItsLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, key := NewKeys[string](time.Minute, true), keyNumber(1)
		_, _ = keys.Do(t.Context(), key, patient(), give("gs", false))
		if got, _ := keys.Do(t.Context(), key, patient(), give("another", false)); got.Replay == nil {
			t.Errorf("the repeat got %v", got)
		}
		other := labels.Key{ID: key.ID, Label: "other request"}
		if _, err := keys.Do(t.Context(), other, patient(), give("another", false)); !errors.Is(err, ErrDifferentRequest) {
			t.Errorf("a different request got %v", err)
		}
		time.Sleep(time.Minute)
		if got, _ := keys.Do(t.Context(), key, patient(), give("another", false)); got.Value != "another" {
			t.Errorf("after the lifetime it got %v", got)
		}
	})
}

func TestAccountsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, key := NewKeys[string](time.Minute, true), keyNumber(1)
		_, _ = keys.Do(t.Context(), key, patient(), give("gs", true))
		for i, step := range []struct {
			cluster, server string
			counted, want   bool
		}{
			{"a", "gs", false, true},
			{"b", "gs", false, false},
			{"a", "another", false, false},
			{"a", "gs", true, true},
			{"a", "gs", true, false}, // it inherited one count, not two
		} {
			if keys.AccountsFor(key.ID, step.cluster, step.server, step.counted) != step.want {
				t.Errorf("step %d: want %t", i, step.want)
			}
		}
	})
}

func TestCacheIsBoundedInBytes(t *testing.T) {
	var large Allocation
	large.SetReply(&allocationpb.AllocationResponse{NodeName: strings.Repeat("x", 64<<10)})
	c := newCache(time.Minute)
	for n := range 6000 {
		c.add(keyNumber(n).ID, large)
		c.add(keyNumber(n).ID, large)
	}
	if held := c.replies.Len() * len(large.EncodedReply); held != c.bytes || held > maxCachedBytes || held < maxCachedBytes/2 {
		t.Errorf("it holds %d bytes and counts %d; the limit is %d", held, c.bytes, maxCachedBytes)
	}
	if c.get(keyNumber(5999).ID) == nil {
		t.Error("the newest key is gone")
	}
}

func patient() Limits { return Limits{Deadline: time.Now().Add(time.Hour)} }
