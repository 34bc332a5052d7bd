// Package backfill tells a false "no server" from a true one.
//
// Agones answers in batches, and hides a server that one request got from the
// rest of its batch. So of four backfills at once into one server with nine
// seats, three are told that there is no server.
package backfill

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// successLag is how long after a batch's misses its successes can come,
	// since each first has to update its server.
	successLag = 500 * time.Millisecond
	// lookupLag is shorter, so that the request which follows a lookup is in time for the next batch.
	lookupLag = 100 * time.Millisecond
	maxRecent = 16
)

// Batches watches the requests for shared servers that go to one cluster. The zero value is ready.
type Batches struct {
	mu       sync.Mutex
	inFlight int
	recent   []success     // oldest first
	changed  chan struct{} // nil unless a miss waits for the others
}

// success is what a later request could select a server by.
type success struct {
	at                    time.Time
	labels                map[string]string // nil if Agones is too old to say
	counterRoom, listRoom map[string]int64
}

// Begin counts a request in, until End.
func (b *Batches) Begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight++
}

// End counts a request out. server is nil unless it got one.
func (b *Batches) End(server *allocationpb.AllocationResponse) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	if server != nil {
		b.recent = append(b.recent[max(len(b.recent)+1-maxRecent, 0):], newSuccess(server))
	}
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// WasHidden reports whether a request that was sent at that time, and missed,
// could have used a server that another request got meanwhile. It waits briefly
// for those that are still in flight.
func (b *Batches) WasHidden(ctx context.Context, sent time.Time, selectors []*allocationpb.GameServerSelector) bool {
	ctx, cancel := context.WithTimeout(ctx, successLag)
	defer cancel()
	for {
		hidden, changed := b.check(sent, selectors)
		if changed == nil {
			return hidden
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// WasLookupHidden is WasHidden for a lookup that a request makes between its Begin and End.
func (b *Batches) WasLookupHidden(ctx context.Context, sent time.Time, selectors []*allocationpb.GameServerSelector) bool {
	b.End(nil) // or it would wait for itself
	defer b.Begin()
	ctx, cancel := context.WithTimeout(ctx, lookupLag)
	defer cancel()
	return b.WasHidden(ctx, sent, selectors)
}

// check returns a channel to wait on if it is too early to say.
func (b *Batches) check(sent time.Time, selectors []*allocationpb.GameServerSelector) (hidden bool, changed <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.recent {
		if s.at.After(sent) && slices.ContainsFunc(selectors, s.couldMatch) {
			return true, nil
		}
	}
	if b.inFlight == 0 {
		return false, nil
	}
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return false, b.changed
}

func newSuccess(server *allocationpb.AllocationResponse) success {
	s := success{at: time.Now(), counterRoom: map[string]int64{}, listRoom: map[string]int64{}}
	s.labels = maps.Clone(server.GetMetadata().GetLabels()) // the caller may change its reply
	for name, counter := range server.GetCounters() {
		s.counterRoom[name] = counter.GetCapacity().GetValue() - counter.GetCount().GetValue()
	}
	for name, list := range server.GetLists() {
		s.listRoom[name] = list.GetCapacity().GetValue() - int64(len(list.GetValues()))
	}
	return s
}

// couldMatch checks what backfills usually select by. A wrong "yes" costs one more batch.
func (s success) couldMatch(selector *allocationpb.GameServerSelector) bool {
	if selector.GetGameServerState() != allocationpb.GameServerSelector_ALLOCATED {
		return false
	}
	for name, value := range selector.GetMatchLabels() {
		if s.labels != nil && s.labels[name] != value {
			return false
		}
	}
	for name, counter := range selector.GetCounters() {
		if s.counterRoom[name] < counter.GetMinAvailable() {
			return false
		}
	}
	for name, list := range selector.GetLists() {
		if s.listRoom[name] < list.GetMinAvailable() {
			return false
		}
	}
	return true
}
