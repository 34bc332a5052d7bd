package allocatortest

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// How a try can end without a server.
var (
	errNoServer = errors.New("no server matches")
	errConflict = errors.New("another replica updated the server first")
	errUpdate   = errors.New("the update failed")
)

// ledger holds a cluster's game servers, and what each replica can see of them.
type ledger struct {
	mu     sync.Mutex
	added  int
	byName map[string]*entry
	index  index
	// byAttempt and byKeyID lead to the servers whose records have them.
	byAttempt, byKeyID map[string]*entry
	capacity           capacity
	watch              func(GameServer) // may be nil

	contention *contention // nil unless replicas contend
	// The next updatesToFail updates are stored and fail. Their replica then
	// cannot see the server for hideFor.
	updatesToFail int
	hideFor       time.Duration
	failed        []FailedUpdate
}

type entry struct {
	GameServer
	number    int
	batch     int64 // the last that it was allocated in
	positions []position
	record    record
	// hiddenUntil has the replicas that lost sight of the server. With the zero
	// time, that lasts until the server changes or the replica resyncs.
	hiddenUntil map[*replica]time.Time
}

// noBatch is the batch of a try from which nothing is hidden.
const noBatch = -1

// try is one turn of a request in a replica's batch.
type try struct {
	req       *allocationpb.AllocationRequest
	selectors []*allocationpb.GameServerSelector
	replica   *replica
	batch     int64
	isRetry   bool
}

// allocation is a successful try.
type allocation struct {
	reply    *allocationpb.AllocationResponse
	wasReady bool
}

func newLedger() *ledger {
	return &ledger{
		byName:    map[string]*entry{},
		index:     index{},
		byAttempt: map[string]*entry{},
		byKeyID:   map[string]*entry{},
		capacity:  capacity{fleets: map[fleetID]*allocationpb.FleetCapacity{}, watchers: map[*watcher]bool{}},
	}
}

func (l *ledger) add(n int, like GameServer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.capacity.count(&like, 0)
	l.capacity.notify(fleetOf(&like), false)
	for range n {
		l.added++
		e := &entry{GameServer: like.clone(), number: l.added}
		e.Name = serverName(like.Name, e.number)
		l.byName[e.Name] = e
		l.index.update(e)
		l.capacity.replace(nil, &e.GameServer)
	}
}

func (l *ledger) get(name string) (GameServer, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.byName[name]
	if !ok {
		return GameServer{}, false
	}
	return e.clone(), true
}

func (l *ledger) removeIf(name string, condition func(*GameServer) bool) (GameServer, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.byName[name]
	if !ok || !condition(&e.GameServer) {
		return GameServer{}, false
	}
	delete(l.byName, name)
	l.index.remove(e)
	l.forgetRecord(e)
	l.capacity.replace(&e.GameServer, nil)
	return e.GameServer, true
}

// change is a write to a server by anyone but the allocator.
func (l *ledger) change(name string, edit func(*GameServer)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e, ok := l.byName[name]; ok {
		after := e.clone()
		edit(&after)
		l.store(e, after)
	}
}

// store replaces a server, and lets every replica hear of it.
func (l *ledger) store(e *entry, after GameServer) {
	l.capacity.replace(&e.GameServer, &after)
	e.GameServer = after
	e.hiddenUntil = nil
	l.index.update(e)
}

// write is a store by an allocator, which the game hears of.
func (l *ledger) write(e *entry, after GameServer) {
	l.store(e, after)
	if l.watch != nil {
		l.watch(e.clone())
	}
}

// allocateAside is an allocation by none of the replicas.
func (l *ledger) allocateAside(req *allocationpb.AllocationRequest) (GameServer, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, selector := range selectorsOf(req) {
		if e := l.best(try{req: req, batch: noBatch}, selector); e != nil {
			after := e.clone()
			after.allocate(req)
			e.record.noteOtherAllocator()
			l.write(e, after)
			return e.clone(), true
		}
	}
	return GameServer{}, false
}

func (l *ledger) snapshot(keep func(*GameServer) bool) []GameServer {
	l.mu.Lock()
	defer l.mu.Unlock()
	byNumber := func(a, b *entry) int { return a.number - b.number }
	var servers []GameServer
	for _, e := range slices.SortedFunc(maps.Values(l.byName), byNumber) {
		if keep(&e.GameServer) {
			servers = append(servers, e.clone())
		}
	}
	return servers
}

func (l *ledger) failUpdates(n int, hideFor time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.updatesToFail = n
	l.hideFor = hideFor
}

func (l *ledger) failedUpdates() []FailedUpdate {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.failed)
}

// resync gives r back the servers whose update was refused.
func (l *ledger) resync(r *replica) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.byName {
		if e.hiddenUntil[r].IsZero() {
			delete(e.hiddenUntil, r)
		}
	}
}

// allocate applies the request to the best server of the first selector that matches any.
func (l *ledger) allocate(t try) (allocation, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, selector := range t.selectors {
		e := l.best(t, selector)
		if l.contention.wouldLose(t, selector, e != nil) {
			l.contention.recordLoss(t)
			return allocation{}, errConflict
		}
		if e != nil {
			return l.update(t, e)
		}
	}
	return allocation{}, errNoServer
}

func (l *ledger) best(t try, selector *allocationpb.GameServerSelector) *entry {
	priorities := t.req.GetPriorities()
	var best *entry
	for e := range l.index.candidates(t.req.GetNamespace(), selector) {
		if e.isHiddenFrom(t) || !e.matches(selector) {
			continue
		}
		if len(priorities) == 0 {
			return e
		}
		if best == nil || e.outranks(&best.GameServer, priorities) {
			best = e
		}
	}
	return best
}

// update plays the API server's part.
func (l *ledger) update(t try, e *entry) (allocation, error) {
	before := e.GameServer
	after := e.clone()
	after.allocate(t.req)
	if annotationBytes(after.Annotations) > maxAnnotationBytes {
		e.hide(t.replica, time.Time{})
		return allocation{}, errUpdate
	}

	e.batch = t.batch
	e.record.noteOtherAllocator()
	l.write(e, after)
	l.contention.recordUpdate(t, before)

	if l.updatesToFail > 0 {
		l.updatesToFail--
		l.failed = append(l.failed, FailedUpdate{Server: e.Name, Labels: maps.Clone(wire.Patch(t.req).GetLabels())})
		e.hide(t.replica, time.Now().Add(l.hideFor))
		return allocation{}, errUpdate
	}
	return allocation{reply: after.clone().reply(e.number), wasReady: !before.Allocated}, nil
}

func (e *entry) hide(from *replica, until time.Time) {
	if e.hiddenUntil == nil {
		e.hiddenUntil = map[*replica]time.Time{}
	}
	e.hiddenUntil[from] = until
}

func (e *entry) isHiddenFrom(t try) bool {
	if e.batch == t.batch {
		return true
	}
	until, hidden := e.hiddenUntil[t.replica]
	return hidden && (until.IsZero() || time.Now().Before(until))
}
