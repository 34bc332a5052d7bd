// Package index finds the servers that a selector matches, in Agones' order,
// without looking at the others.
//
// A selector that names few servers, as by a match's id, is answered from the
// postings of that label. Any other gets a view, which is built at its first
// use and kept current from then on.
package index

import (
	"iter"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
)

const (
	// fewServers is how many are quicker to sort than to keep in a view.
	fewServers = 32
	maxViews   = 2048
	// maxViewedServers bounds the memory of all views together, to some tens of megabytes.
	maxViewedServers = 2_000_000
)

type viewKey struct{ namespace, selector, order string }

// Index holds servers. It is not safe for concurrent use.
type Index struct {
	postings postings
	nodes    map[string]*node
	// anywhere is the node of every server in a view that is not Packed.
	anywhere *node

	views    *simplelru.LRU[viewKey, *view]
	anchored map[term][]*view
}

// New returns an empty Index.
func New() *Index {
	x := &Index{
		postings: postings{one: map[term]*gameserver.Server{}, many: map[term]map[*gameserver.Server]struct{}{}},
		nodes:    map[string]*node{},
		anywhere: &node{groups: map[*view]*group{}},
		anchored: map[term][]*view{},
	}
	x.views, _ = simplelru.NewLRU(maxViews, x.dropView) // it fails only for a size below 1
	return x
}

// Add adds a server, which must not change until it has been removed.
func (x *Index) Add(s *gameserver.Server) {
	x.count(s, 1)
	for _, t := range termsOf(s) {
		x.postings.add(t, s)
		for _, v := range x.anchored[t] {
			if v.matches(s) {
				v.add(s, x.nodeIn(v, s))
			}
		}
	}
}

// Remove removes a server that was added.
func (x *Index) Remove(s *gameserver.Server) {
	for _, t := range termsOf(s) {
		x.postings.remove(t, s)
		for _, v := range x.anchored[t] {
			if v.matches(s) {
				v.remove(s, x.nodeIn(v, s))
			}
		}
	}
	x.count(s, -1)
}

// count changes the counts of the server's node. As in Agones, a server that is being deleted counts too.
func (x *Index) count(s *gameserver.Server, change int) {
	if s.State != gameserver.Ready && s.State != gameserver.Allocated {
		return
	}
	n := x.nodes[s.Node]
	if n == nil {
		n = &node{groups: map[*view]*group{}}
		x.nodes[s.Node] = n
	}
	for v, g := range n.groups {
		v.lift(g)
	}
	if s.State == gameserver.Ready {
		n.ready += change
	} else {
		n.allocated += change
	}
	for v, g := range n.groups {
		v.place(g)
	}
	if n.ready+n.allocated == 0 {
		delete(x.nodes, s.Node)
	}
}

func (x *Index) nodeIn(v *view, s *gameserver.Server) *node {
	if v.order.Packed {
		return x.nodes[s.Node]
	}
	return x.anywhere
}

// WithID yields the servers that may have the id of an attempt or a key, in a label or in their record.
func (x *Index) WithID(namespace, id string) iter.Seq[*gameserver.Server] {
	return x.postings.servers(idTerm(namespace, id))
}

// Matching yields the servers that match. The first is the one that Agones would
// choose, and the others follow in about its order. The index must not change meanwhile.
//
// scanned reports that it had to look through many servers.
func (x *Index) Matching(
	namespace string, selector *request.Selector, order request.Order,
) (servers iter.Seq[*gameserver.Server], scanned bool) {
	terms, count := x.postings.narrowest(namespace, selector)
	v := &view{namespace: namespace, selector: selector, order: order}
	if count <= fewServers {
		return inOrder(x.sorted(v, terms), order), false
	}
	key := viewKey{namespace, selector.Key(), order.Key}
	if kept, ok := x.views.Get(key); ok {
		return kept.servers(), false
	}
	x.keep(key, v, terms)
	return v.servers(), true
}

func (x *Index) sorted(v *view, terms []term) (servers []*gameserver.Server) {
	for s := range x.postings.servers(terms...) {
		if v.matches(s) {
			servers = append(servers, s)
		}
	}
	slices.SortFunc(servers, func(a, b *gameserver.Server) int {
		if order := x.nodeIn(v, a).compare(x.nodeIn(v, b)); order != 0 {
			return order
		}
		return v.order.Compare(a, b)
	})
	return servers
}

// keep fills a new view, and has Add and Remove keep it current.
func (x *Index) keep(key viewKey, v *view, terms []term) {
	for s := range x.postings.servers(terms...) {
		if !v.matches(s) {
			continue
		}
		n := x.nodeIn(v, s)
		g := n.groups[v]
		if g == nil {
			g = &group{node: n}
			n.groups[v] = g
			v.groups = append(v.groups, g)
		}
		g.servers = append(g.servers, s)
		v.size++
	}
	for _, g := range v.groups {
		slices.SortFunc(g.servers, v.order.Compare)
	}
	slices.SortFunc(v.groups, v.compareGroups)

	x.makeRoom(v.size)
	v.anchor = terms[0]
	if len(terms) > 1 {
		v.anchor = stateTerm(v.namespace, v.selector.State)
	}
	x.anchored[v.anchor] = append(x.anchored[v.anchor], v)
	x.views.Add(key, v)
}

// makeRoom drops the views that were used longest ago, until that many more servers fit.
func (x *Index) makeRoom(servers int) {
	for _, v := range x.views.Values() {
		servers += v.size
	}
	for servers > maxViewedServers && x.views.Len() > 0 {
		_, oldest, _ := x.views.RemoveOldest()
		servers -= oldest.size
	}
}

func (x *Index) dropView(_ viewKey, v *view) {
	for _, g := range v.groups {
		delete(g.node.groups, v)
	}
	x.anchored[v.anchor] = slices.DeleteFunc(x.anchored[v.anchor], func(other *view) bool { return other == v })
	if len(x.anchored[v.anchor]) == 0 {
		delete(x.anchored, v.anchor)
	}
}
