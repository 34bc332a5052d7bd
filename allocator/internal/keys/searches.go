package keys

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator/internal/native"
)

// searches bounds the searches of one router.
type searches struct {
	limit    int
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	open     atomic.Int64
	// makeRoom is heard by the searches that have slowed down.
	makeRoom chan struct{}
}

func newSearches(limit int) *searches {
	s := &searches{limit: limit, makeRoom: make(chan struct{})}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s
}

// close returns when every search has ended.
func (s *searches) close() {
	s.stop()
	s.running.Wait()
}

// admit counts a search in, if there is room or a slowed one gives way.
func (s *searches) admit() bool {
	if s.open.Add(1) <= int64(s.limit) {
		return true
	}
	select {
	case s.makeRoom <- struct{}{}:
		return true
	default:
		s.open.Add(-1)
		return false
	}
}

// addSearch lists an attempt as this router's to follow up. The search pins the
// entry. Its lookups carry the values of ctx, such as the metadata that authorizes them.
func (e *entry) addSearch(ctx context.Context, attempt Attempt, site native.Site, listedIn uint32) *search {
	s := &search{
		Attempt: attempt, entry: e.keys.table.pin(e.id), site: site, values: context.WithoutCancel(ctx),
		listedIn: listedIn, dropped: make(chan struct{}),
	}
	if e.searches == nil {
		e.searches = map[string]*search{}
	}
	e.searches[attempt.Tag.ID] = s

	// If the record has moved on since it listed the attempt, someone has settled it, or the store has doubts.
	listed := e.record.find(attempt.Tag.ID)
	if listed == nil && listedIn != e.record.generation || listed != nil && listed.state == sent {
		e.record.put(attempt)
		e.dirty = e.keys.link.HasStore()
	}
	if e.record.owner == "" {
		e.record.owner = e.keys.config.Owner
	}
	return s
}

// adoptSearches follows up the attempts that a takeover has brought.
func (e *entry) adoptSearches() {
	k := e.keys
	if !e.isOurs(&e.record) || k.searches.lifetime.Err() != nil {
		return
	}
	for _, attempt := range e.record.attempts {
		isInUse := attempt.Tag.ID == e.sending || attempt.Tag.ID == e.record.offeredBy && e.record.state == offered
		if attempt.state.needsSearch() && !isInUse && e.searches[attempt.Tag.ID] == nil {
			s := e.addSearch(k.config.Background, attempt, k.siteAt(attempt.Place, nil), e.record.generation)
			s.adopted = true
			e.onUnlock(s.start)
		}
	}
}

// dropSearch ends the search for an attempt that is settled, or that another router answers for.
func (e *entry) dropSearch(id string) {
	if s := e.searches[id]; s != nil {
		close(s.dropped)
		delete(e.searches, id)
	}
}
