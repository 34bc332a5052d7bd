package recovery

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/allocrouter/allocrouter/allocator/internal/labels"
)

const (
	// firstLookAfter lets a caller's repeat claim the server before it is marked.
	firstLookAfter = time.Second
	maxLookEvery   = 4 * time.Second
	// After this many misses in a row a late landing is unlikely, and looking slows down.
	eagerMisses   = 5
	lazyLookEvery = 30 * time.Second
)

// Keys is what the searches need to know of the calls with idempotency keys.
type Keys interface {
	// InProgress reports whether a call with the key is under way.
	InProgress(key labels.KeyID) bool
	// AccountsFor reports whether the key's caller was given what a lost attempt
	// took: that server or, if the attempt counted, that count on it.
	AccountsFor(key labels.KeyID, cluster, server string, counted bool) bool
}

// Config bounds the searches.
type Config struct {
	// Window is how long a search goes on, and Limit how many run at once.
	Window time.Duration
	Limit  int
	// LookTimeout bounds one look at the cluster.
	LookTimeout time.Duration
	Keys        Keys
}

// Searches follows up, in the background, the attempts whose outcome stayed unknown.
type Searches struct {
	config   Config
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	open     atomic.Int64
	// makeRoom is heard by the searches that have slowed down.
	makeRoom chan struct{}

	mu      sync.Mutex
	budgets map[string]*budget
}

// NewSearches returns Searches with none open.
func NewSearches(config Config) *Searches {
	s := &Searches{config: config, makeRoom: make(chan struct{}), budgets: map[string]*budget{}}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s
}

// Open returns how many searches are running.
func (s *Searches) Open() int { return int(s.open.Load()) }

// Close ends the searches, and returns when each has had its Finding. No search may be started during it.
func (s *Searches) Close() {
	s.stop()
	s.running.Wait()
}

// Start begins a search. Its lookups carry the values of ctx, such as the
// metadata that authorizes them, and outlast ctx.
func (s *Searches) Start(ctx context.Context, lost Lost) {
	search := &search{Lost: lost, keys: s.config.Keys}
	if !s.admit() {
		lost.Done(search.giveUp("too many searches were open"))
		return
	}
	s.running.Go(func() {
		defer s.open.Add(-1)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.Window)
		defer cancel()
		defer context.AfterFunc(s.lifetime, cancel)()
		lost.Done(s.run(ctx, search))
	})
}

// admit counts a search in, if there is room or a slowed one gives way.
func (s *Searches) admit() bool {
	if s.open.Add(1) <= int64(s.config.Limit) {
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

func (s *Searches) run(ctx context.Context, search *search) Finding {
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstLookAfter), backoff.WithMaxInterval(maxLookEvery),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.25), backoff.WithMaxElapsedTime(0))
	for s.pause(ctx, search, delays.NextBackOff()) {
		if finding := s.look(ctx, search); finding != nil {
			return *finding
		}
	}
	switch {
	case s.lifetime.Err() != nil:
		finding := search.giveUp("the router closed during the search")
		finding.Interrupted = true
		return finding
	case search.misses > 0:
		return search.giveUp("the cluster never showed a server with the attempt's label")
	default:
		return search.giveUp("the cluster could not be asked before the search ended")
	}
}

// pause reports whether to look again. A search that keeps missing most likely
// has nothing to find, so at the limit it gives way to a new one.
func (s *Searches) pause(ctx context.Context, search *search, delay time.Duration) bool {
	var giveWay <-chan struct{}
	if search.misses >= eagerMisses {
		delay += lazyLookEvery
		giveWay = s.makeRoom
	}
	select {
	case <-time.After(delay):
		return true
	case <-giveWay:
	case <-search.Dropped:
	case <-ctx.Done():
	}
	return false
}

// look gives the search one turn at its cluster. The mark that may follow is
// not paced, since there is at most one for each look.
func (s *Searches) look(ctx context.Context, search *search) *Finding {
	selectors := search.selectors()
	budget := s.budgetOf(search.Cluster)
	if !budget.acquire(ctx, len(selectors)) {
		return nil
	}
	defer budget.release()
	ctx, cancel := context.WithTimeout(ctx, s.config.LookTimeout)
	defer cancel()
	return search.look(ctx, selectors)
}

func (s *Searches) budgetOf(cluster string) *budget {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budgets[cluster] == nil {
		s.budgets[cluster] = newBudget()
	}
	return s.budgets[cluster]
}
