package allocatortest

import (
	"container/list"
	"maps"
	"slices"
	"sync"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// ledger holds a cluster's game servers. It shelves each under its state and
// under every label, so that a request looks only at servers that may match.
type ledger struct {
	mu      sync.Mutex
	added   int
	byName  map[string]*entry
	shelves map[shelf]*list.List // of *entry, oldest first
}

// shelf names the servers in one namespace and state that have a label. With
// no key, it names them all.
type shelf struct {
	namespace  string
	allocated  bool
	key, value string
}

type entry struct {
	GameServer
	number int
	batch  int64 // the last that it was allocated in
	places []place
}

type place struct {
	shelf   shelf
	element *list.Element
}

func newLedger() *ledger {
	return &ledger{byName: map[string]*entry{}, shelves: map[shelf]*list.List{}}
}

func (l *ledger) add(n int, like GameServer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range n {
		l.added++
		e := &entry{GameServer: like.clone(), number: l.added}
		e.Name = serverName(like.Name, e.number)
		l.byName[e.Name] = e
		l.shelve(e)
	}
}

func (l *ledger) remove(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e, ok := l.byName[name]; ok {
		delete(l.byName, name)
		for _, p := range e.places {
			l.vacate(p)
		}
	}
}

func (l *ledger) snapshot(keep func(*GameServer) bool) []GameServer {
	l.mu.Lock()
	defer l.mu.Unlock()
	var servers []GameServer
	for _, e := range slices.SortedFunc(maps.Values(l.byName), func(a, b *entry) int { return a.number - b.number }) {
		if keep(&e.GameServer) {
			servers = append(servers, e.clone())
		}
	}
	return servers
}

// allocate applies req to the best server of the first selector that matches
// any. The reply is nil if none does.
func (l *ledger) allocate(req *allocationpb.AllocationRequest, selectors []*allocationpb.GameServerSelector, batch int64) (reply *allocationpb.AllocationResponse, wasReady bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, selector := range selectors {
		if e := l.best(req, selector, batch); e != nil {
			e.batch = batch
			e.allocate(req)
			l.shelve(e)
			return e.clone().reply(e.number), wantsReady(selector)
		}
	}
	return nil, false
}

func (l *ledger) best(req *allocationpb.AllocationRequest, selector *allocationpb.GameServerSelector, batch int64) *entry {
	var best *entry
	for element := l.shortestShelf(req.GetNamespace(), selector); element != nil; element = element.Next() {
		e := element.Value.(*entry)
		if e.batch == batch || !e.matches(selector) {
			continue
		}
		if len(req.GetPriorities()) == 0 {
			return e
		}
		if best == nil || e.outranks(&best.GameServer, req.GetPriorities()) {
			best = e
		}
	}
	return best
}

// shortestShelf returns the front of the shortest shelf that holds every match.
func (l *ledger) shortestShelf(namespace string, selector *allocationpb.GameServerSelector) *list.Element {
	s := shelf{namespace: namespace, allocated: !wantsReady(selector)}
	shortest := l.shelves[s]
	if shortest == nil {
		return nil
	}
	for s.key, s.value = range selector.GetMatchLabels() {
		labelled := l.shelves[s]
		if labelled == nil {
			return nil
		}
		if labelled.Len() < shortest.Len() {
			shortest = labelled
		}
	}
	return shortest.Front()
}

// shelve moves e to the shelves that describe it now. It keeps its place on
// those that still do, so that a repeated lookup finds the same server.
func (l *ledger) shelve(e *entry) {
	e.places = slices.DeleteFunc(e.places, func(p place) bool {
		stale := p.shelf.allocated != e.Allocated || p.shelf.value != e.Labels[p.shelf.key]
		if stale {
			l.vacate(p)
		}
		return stale
	})
	s := shelf{namespace: e.Namespace, allocated: e.Allocated}
	l.occupy(s, e)
	for s.key, s.value = range e.Labels {
		l.occupy(s, e)
	}
}

func (l *ledger) occupy(s shelf, e *entry) {
	if slices.ContainsFunc(e.places, func(p place) bool { return p.shelf == s }) {
		return
	}
	if l.shelves[s] == nil {
		l.shelves[s] = list.New()
	}
	e.places = append(e.places, place{s, l.shelves[s].PushBack(e)})
}

func (l *ledger) vacate(p place) {
	servers := l.shelves[p.shelf]
	servers.Remove(p.element)
	if servers.Len() == 0 {
		delete(l.shelves, p.shelf)
	}
}
