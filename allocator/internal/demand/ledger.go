// Package demand counts the matches that wait and arrive, by what they want and
// by the clusters that they may go to. It shares the counts with the other routers.
//
// A match is pending while its call waits, and for a moment after a call that did
// not wait found no server. It is an arrival if it was served or still waits, so a
// caller that keeps trying again adds nothing to the arrivals.
package demand

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/board"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// Callers choose their selectors, so there is a bound on the groups, and a lower one for the callers of one namespace.
	maxGroups            = 4096
	maxGroupsOfNamespace = 1024
	maxRefusals          = 16384
	maxFleetName         = 63
	maxSources           = 32
	// refusalSeconds is how long a match that was turned away counts as pending.
	refusalSeconds = 5
	refusalMemory  = refusalSeconds * time.Second
)

// Ledger is one router's demand. It is safe for concurrent use.
type Ledger struct {
	routes *routes.Follower
	store  *storelink.Link
	board  *board.Board
	// listening is set once this router has an autoscaler. counting is set while it, or a router that shares its store, has one.
	listening, counting atomic.Bool

	mu          sync.Mutex
	groups      map[groupID]*group
	inNamespace map[string]int
	refusals    map[uint64]refusal // by the match's ID

	stop    context.CancelFunc
	running sync.WaitGroup
}

type groupID struct {
	namespace   string
	want, order uint64
}

// group is the matches with one want and one order of clusters.
type group struct {
	want     *Want
	order    []way
	waiting  int
	arrivals history
	servedAt map[Source]time.Time
	// Matches have been pending since pendingSince, with no gap longer than refusalMemory, and last at pendingAt.
	pendingSince, pendingAt time.Time
}

type refusal struct {
	group *group
	at    time.Time
	keyed bool
}

// Source is a Fleet that has served a match. Fleet is "" if the reply did not say.
type Source struct {
	Place
	Fleet string `json:"fleet"`
}

// Match is one call, as the Ledger sees it. Only that call's goroutine may use it.
type Match struct {
	Request *backend.Request
	Arrived time.Time
	// ID is equal for calls with one key.
	ID    uint64
	Keyed bool

	want  *Want
	group *group // nil unless it is counted as waiting
}

// New returns the Ledger of a router. It must be closed.
func New(router string, follower *routes.Follower, store *storelink.Link) *Ledger {
	l := &Ledger{
		routes:      follower,
		store:       store,
		board:       board.New(board.Config{Store: store, Topic: "demand", Router: router, Period: period}),
		groups:      map[groupID]*group{},
		inNamespace: map[string]int{},
		refusals:    map[uint64]refusal{},
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.share(ctx) })
	return l
}

// Close withdraws this router's demand.
func (l *Ledger) Close() {
	l.stop()
	l.running.Wait()
	l.board.Close()
}

// IsCounting reports whether an autoscaler reads the demand. Until one does, calls can spare themselves the counting.
func (l *Ledger) IsCounting() bool { return l.counting.Load() }

// Wait counts a match as waiting for these clusters, in place of any that it waited for. It may reorder choices.
func (l *Ledger) Wait(m *Match, choices []Choice) {
	if m.want == nil {
		m.want = wantOf(m.Request)
	}
	if m.want == nil {
		return
	}
	order, hash := orderOf(l.routes.Snapshot(), choices, m.Request.Namespace)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaveLocked(m, false)
	delete(l.refusals, m.ID)
	if m.group = l.groupLocked(m, order, hash); m.group != nil {
		m.group.notePending()
		m.group.waiting++
		m.group.arrivals.add(m.Arrived)
	}
}

// Served ends the wait of a match that got a server through route.
func (l *Ledger) Served(m *Match, route *routes.Route, server *allocationpb.AllocationResponse) {
	if m.group == nil {
		return
	}
	fleet := wire.Shorten(server.GetMetadata().GetLabels()[wire.FleetLabel], maxFleetName)
	from := Source{Place: wayOf(l.routes.Snapshot(), route, m.Request.Namespace).Place, Fleet: fleet}
	l.mu.Lock()
	defer l.mu.Unlock()
	m.group.noteServed(from)
	l.leaveLocked(m, true)
}

// Left ends the wait of a match that got no server. It does nothing if the match does not wait.
func (l *Ledger) Left(m *Match) {
	if m.group == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaveLocked(m, false)
}

// Refused ends the wait of a match whose caller was told that there is no server, and is likely to ask again.
func (l *Ledger) Refused(m *Match) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.group != nil && len(l.refusals) < maxRefusals {
		l.refusals[m.ID] = refusal{group: m.group, at: time.Now(), keyed: m.Keyed}
	}
	l.leaveLocked(m, false)
}

func (l *Ledger) leaveLocked(m *Match, served bool) {
	g := m.group
	if g == nil {
		return
	}
	m.group = nil
	g.notePending()
	g.waiting--
	if !served {
		g.arrivals.remove(m.Arrived)
	}
}

// groupLocked returns nil if there is no room for another group.
func (l *Ledger) groupLocked(m *Match, order []way, orderHash uint64) *group {
	id := groupID{namespace: m.Request.Namespace, want: m.want.ID, order: orderHash}
	if g := l.groups[id]; g != nil {
		return g
	}
	if len(order) == 0 || len(l.groups) >= maxGroups || l.inNamespace[id.namespace] >= maxGroupsOfNamespace {
		return nil
	}
	g := &group{want: m.want, order: order}
	l.groups[id] = g
	l.inNamespace[id.namespace]++
	return g
}

// tidyLocked forgets what is old. Near a bound, it also forgets the groups that
// have had one match and have none pending, since they may never have another.
func (l *Ledger) tidyLocked(now time.Time) {
	for id, r := range l.refusals {
		if now.Sub(r.at) >= refusalMemory {
			delete(l.refusals, id)
		}
	}
	for id, g := range l.groups {
		g.arrivals.compact(now)
		crowded := len(l.groups) > maxGroups/2 || l.inNamespace[id.namespace] > maxGroupsOfNamespace/2
		isRare := len(g.arrivals) == 1 && g.arrivals[0].count == 1
		if !g.isPending(now) && len(g.arrivals) == 0 || crowded && isRare && g.waiting == 0 {
			delete(l.groups, id)
			l.inNamespace[id.namespace]--
		}
		if l.inNamespace[id.namespace] == 0 {
			delete(l.inNamespace, id.namespace)
		}
	}
}

func (g *group) isPending(now time.Time) bool {
	return g.waiting > 0 || now.Sub(g.pendingAt) < refusalMemory
}

func (g *group) notePending() {
	now := time.Now()
	if !g.isPending(now) {
		g.pendingSince = now
	}
	g.pendingAt = now
}

func (g *group) noteServed(from Source) {
	if g.servedAt == nil || len(g.servedAt) >= maxSources {
		g.servedAt = map[Source]time.Time{}
	}
	g.servedAt[from] = time.Now()
}
