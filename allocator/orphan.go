package allocator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Orphan is a game server that was, or may have been, allocated for a caller
// who never got it. The Router never deletes one.
type Orphan struct {
	State OrphanState
	// Reason says in words why it is in that state.
	Reason string
	// Cluster and Namespace are where the game server is.
	Cluster, Namespace string
	// Attempt is the value of its allocrouter/attempt label, as in [Attempt.ID].
	Attempt string
	// Key is the call's idempotency key, if it had one.
	Key string
	// Server is nil if the state is OrphanUnresolved.
	Server *allocationpb.AllocationResponse
}

// OrphanState says what is known of an orphan.
type OrphanState string

// The states of an orphan.
const (
	// OrphanMarked has the label allocrouter/orphan=true, and is safe to delete.
	OrphanMarked OrphanState = "marked"
	// OrphanUnmarked was found but not labelled. Players may be on it.
	OrphanUnmarked OrphanState = "unmarked"
	// OrphanUnresolved was not found, and may never have been allocated.
	OrphanUnresolved OrphanState = "unresolved"
)

const (
	// maxLookups bounds the load that searches put on one cluster, whose hanging then holds up no other's.
	maxLookups = 32
	// firstLookAfter lets a caller's repeat claim the server before it is marked.
	firstLookAfter = time.Second
	maxLookEvery   = 4 * time.Second
	// After this many misses in a row a late landing is unlikely, and looking slows down.
	eagerMisses   = 5
	lazyLookEvery = 30 * time.Second
)

// orphanSearch follows up the attempts whose outcome stayed unknown.
type orphanSearch struct {
	router  *Router
	open    atomic.Int64
	running sync.WaitGroup
	// makeRoom is heard by the searches that have slowed down.
	makeRoom chan struct{}
}

func newOrphanSearch(r *Router) *orphanSearch {
	return &orphanSearch{router: r, makeRoom: make(chan struct{})}
}

// search is the follow-up of one attempt.
type search struct {
	*lookup
	stamp    stamp
	key      key
	counters bool
	misses   int
	orphan   Orphan
}

// start begins a search. late is the attempt's reply, if it came too late for the caller.
func (o *orphanSearch) start(ctx context.Context, c *call, at stop, stamp stamp, late *allocationpb.AllocationResponse) {
	if c.relayed {
		return
	}
	s := &search{lookup: c.lookupAt(at.route, at.endpoint), stamp: stamp, key: c.key, counters: c.hasCounterActions()}
	s.orphan = Orphan{Cluster: at.route.policy.Cluster(), Namespace: s.namespace, Attempt: stamp.id, Key: c.options.Key, Server: late}
	if !c.labelled {
		o.report(s, "labels are off, so it cannot be looked up")
		return
	}
	if o.open.Add(1) > int64(o.router.config.searchLimit) {
		select {
		case o.makeRoom <- struct{}{}:
		default:
			o.open.Add(-1)
			o.report(s, "too many searches were open")
			return
		}
	}
	o.running.Go(func() {
		defer o.open.Add(-1)
		// The caller's metadata may be what authorizes the lookups.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), o.router.config.searchWindow)
		defer cancel()
		defer context.AfterFunc(o.router.lifetime, cancel)()
		o.run(ctx, s)
	})
}

func (o *orphanSearch) run(ctx context.Context, s *search) {
	delays, turns := newBackoff(firstLookAfter, maxLookEvery), s.route.tally.lookups
	for o.pause(ctx, s, delays.NextBackOff()) && turns.Acquire(ctx, 1) == nil {
		settled := o.look(ctx, s)
		turns.Release(1)
		if settled {
			return
		}
	}
	switch {
	case o.router.lifetime.Err() != nil:
		o.report(s, "the router closed during the search")
	case s.misses > 0:
		o.report(s, "the cluster never showed a server with the attempt's label")
	default:
		o.report(s, "the cluster could not be asked before the search ended")
	}
}

// pause reports whether to look again. A search that keeps missing most likely
// has nothing to find, so at the limit it gives way to a new one.
func (o *orphanSearch) pause(ctx context.Context, s *search, delay time.Duration) bool {
	var giveWay <-chan struct{}
	if s.misses >= eagerMisses {
		delay, giveWay = delay+lazyLookEvery, o.makeRoom
	}
	select {
	case <-time.After(delay):
		return true
	case <-giveWay:
	case <-ctx.Done():
	}
	return false
}

// look asks the cluster once, and reports whether that settled the search.
func (o *orphanSearch) look(ctx context.Context, s *search) (settled bool) {
	ctx, cancel := context.WithTimeout(ctx, o.router.config.attemptTimeout)
	defer cancel()
	server, outcome := s.find(ctx, s.stamp.selectors(), nil)
	if s.misses++; outcome != OutcomeNoCapacity {
		s.misses = 0
	}
	if server == nil {
		return false
	}
	s.orphan.Server = server
	labels := server.GetMetadata().GetLabels()
	given, pending := o.router.keys.recall(s.key)
	switch {
	case pending:
		return false // a call with the key may be about to get this server
	case given != nil && given.server == server.GetGameServerName() && given.report.Cluster == s.orphan.Cluster && (!s.counters || given.inherited.Swap(false)):
		return true
	case s.stamp.shared:
		o.report(s, "it may host other matches")
		return true
	case labels[attemptLabel] != "" && labels[attemptLabel] != s.stamp.id:
		return true // a later attempt took it over, and answers for it
	case s.stamp.key != "" && !s.stamp.isOnlyAttemptOn(labels):
		o.report(s, "another call with the same key may have been given it")
		return true
	}
	return o.mark(ctx, s)
}

// mark selects by the attempt label alone, so it misses if anyone has taken the server since the look.
func (o *orphanSearch) mark(ctx context.Context, s *search) bool {
	marked, _ := s.find(ctx, allocatedWith(s.stamp.id, attemptLabel), map[string]string{orphanLabel: "true", keyLabel: ""})
	if marked != nil {
		s.orphan.State, s.orphan.Server = OrphanMarked, marked
		o.report(s, "no caller was given it")
	}
	return marked != nil
}

func (o *orphanSearch) report(s *search, reason string) {
	orphan := s.orphan
	switch orphan.Reason = reason; {
	case orphan.Server == nil:
		orphan.State = OrphanUnresolved
	case orphan.State == "":
		orphan.State = OrphanUnmarked
	}
	o.router.telemetry.countOrphan(s.route, orphan.State)
	o.router.config.logger.Warn("orphaned allocation", "state", orphan.State, "reason", reason, "cluster", orphan.Cluster,
		"namespace", orphan.Namespace, "attempt", orphan.Attempt, "server", orphan.Server.GetGameServerName())
	if handle := o.router.config.onOrphan; handle != nil {
		handle(orphan)
	}
}
