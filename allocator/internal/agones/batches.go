package agones

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// lookupLag is short, so that the request which follows a lookup is in time for the next batch.
	lookupLag = 100 * time.Millisecond
	maxRecent = 16
)

// batches watches this router's requests for shared servers in one cluster.
//
// Agones hides a server that one request got from the rest of its batch. So of
// four backfills at once into one server with nine seats, three hear "no server".
type batches struct {
	mu       sync.Mutex
	inFlight int
	recent   []success     // oldest first
	changed  chan struct{} // nil unless a miss waits for the others
}

// begin counts a request in, until end.
func (b *batches) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight++
}

// end counts a request out. server is nil unless it got one.
func (b *batches) end(server *allocationpb.AllocationResponse) {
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

// wasHidden reports whether a request that was sent at that time, and missed,
// could have used a server that another request got meanwhile. A batch's successes
// come after its misses, so it waits up to lag for the requests still in flight.
func (b *batches) wasHidden(ctx context.Context, sent time.Time, wanted selectors, lag time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, lag)
	defer cancel()
	for {
		hidden, changed := b.check(sent, wanted)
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

// wasLookupHidden is wasHidden for a lookup that a request makes between its begin and end.
func (b *batches) wasLookupHidden(ctx context.Context, sent time.Time, wanted selectors) bool {
	b.end(nil) // or it would wait for itself
	defer b.begin()
	return b.wasHidden(ctx, sent, wanted, lookupLag)
}

// hasJoined reports whether a request has got that server since then.
func (b *batches) hasJoined(name string, since time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.recent, func(s success) bool { return s.name == name && !s.at.Before(since) })
}

// check returns a channel to wait on if it is too early to say.
func (b *batches) check(sent time.Time, wanted selectors) (hidden bool, changed <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.recent {
		if s.at.After(sent) && s.couldMatchAny(wanted) {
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

// success is what a later request could select a server by.
type success struct {
	at                    time.Time
	name                  string
	labels                map[string]string // nil if Agones is too old to say
	counterRoom, listRoom map[string]int64
}

func newSuccess(server *allocationpb.AllocationResponse) success {
	s := success{at: time.Now(), name: server.GetGameServerName(), counterRoom: map[string]int64{}, listRoom: map[string]int64{}}
	s.labels = maps.Clone(server.GetMetadata().GetLabels()) // the caller may change its reply
	for name, counter := range server.GetCounters() {
		s.counterRoom[name] = counter.GetCapacity().GetValue() - counter.GetCount().GetValue()
	}
	for name, list := range server.GetLists() {
		s.listRoom[name] = list.GetCapacity().GetValue() - int64(len(list.GetValues()))
	}
	return s
}

func (s success) couldMatchAny(wanted selectors) bool {
	return slices.ContainsFunc(wanted, s.couldMatch)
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
