package backfill

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

func server(fleet string, rooms int64) *allocationpb.AllocationResponse {
	return &allocationpb.AllocationResponse{
		Metadata: &allocationpb.AllocationResponse_GameServerMetadata{Labels: map[string]string{"fleet": fleet}},
		Counters: map[string]*allocationpb.AllocationResponse_CounterStatus{
			"rooms": {Count: wrapperspb.Int64(rooms), Capacity: wrapperspb.Int64(10)},
		},
	}
}

var wantsRoom = []*allocationpb.GameServerSelector{{
	GameServerState: allocationpb.GameServerSelector_ALLOCATED,
	MatchLabels:     map[string]string{"fleet": "arena"},
	Counters:        map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}},
}}

func TestWasHidden(t *testing.T) {
	const ms = time.Millisecond
	for name, row := range map[string]struct {
		// The other request ends at that time with that server. Ours is sent at 100 ms, and misses at 500.
		at     time.Duration
		server *allocationpb.AllocationResponse
		hidden bool
		knowAt time.Duration
	}{
		"served just before the miss": {490 * ms, server("arena", 1), true, 500 * ms},
		"served just after it":        {540 * ms, server("arena", 1), true, 540 * ms},
		"served before ours was sent": {50 * ms, server("arena", 1), false, 500 * ms},
		"served in the next batch":    {1010 * ms, server("arena", 1), false, 1000 * ms},
		"it missed too":               {510 * ms, nil, false, 510 * ms},
		"another fleet":               {510 * ms, server("duel", 1), false, 510 * ms},
		"it took the last room":       {510 * ms, server("arena", 10), false, 510 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			var b Batches
			began := time.Now()
			b.Begin()
			time.AfterFunc(row.at, func() { b.End(row.server) })
			time.Sleep(500 * ms)
			hidden := b.WasHidden(t.Context(), began.Add(100*ms), wantsRoom)
			if hidden != row.hidden || time.Since(began) != row.knowAt {
				t.Errorf("%s: %t at %v, want %t at %v", name, hidden, time.Since(began), row.hidden, row.knowAt)
			}
		})
	}
}
