package index

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
)

// node counts the servers of one node, in all the namespaces that the index has.
type node struct {
	allocated, ready int
	// groups has the node's group in each Packed view where it has one.
	groups map[*view]*group
}

// compare puts the busier node first.
func (n *node) compare(other *node) int {
	return cmp.Or(cmp.Compare(other.allocated, n.allocated), cmp.Compare(other.ready, n.ready))
}

// view is the servers that one selector matches, kept in one order.
//
// Each allocation changes the rank of a whole node. So a node's servers are a
// group, which moves as one.
type view struct {
	namespace string
	selector  *request.Selector
	order     request.Order
	// anchor is a term that all its servers have.
	anchor term
	// groups are sorted, and none is empty.
	groups []*group
	size   int
}

// group is a view's servers on one node, sorted. Where nodes do not count, one group has them all.
type group struct {
	node    *node
	servers []*gameserver.Server
}

func (v *view) matches(s *gameserver.Server) bool {
	return s.Namespace == v.namespace && v.selector.Matches(s)
}

func (v *view) compareGroups(a, b *group) int {
	if order := a.node.compare(b.node); order != 0 {
		return order
	}
	return v.order.Compare(a.servers[0], b.servers[0])
}

// lift takes a group out of the order. Its rank may change only until it is placed again.
func (v *view) lift(g *group) {
	i, _ := slices.BinarySearchFunc(v.groups, g, v.compareGroups)
	v.groups = slices.Delete(v.groups, i, i+1)
}

func (v *view) place(g *group) {
	i, _ := slices.BinarySearchFunc(v.groups, g, v.compareGroups)
	v.groups = slices.Insert(v.groups, i, g)
}

func (v *view) add(s *gameserver.Server, on *node) {
	g := on.groups[v]
	if g == nil {
		g = &group{node: on}
		on.groups[v] = g
	} else {
		v.lift(g)
	}
	i, _ := slices.BinarySearchFunc(g.servers, s, v.order.Compare)
	g.servers = slices.Insert(g.servers, i, s)
	v.place(g)
	v.size++
}

func (v *view) remove(s *gameserver.Server, on *node) {
	g := on.groups[v]
	v.lift(g)
	i, _ := slices.BinarySearchFunc(g.servers, s, v.order.Compare)
	g.servers = slices.Delete(g.servers, i, i+1)
	if len(g.servers) == 0 {
		delete(on.groups, v)
	} else {
		v.place(g)
	}
	v.size--
}

// servers yields the best server first, and then the others node by node.
func (v *view) servers() iter.Seq[*gameserver.Server] {
	return func(yield func(*gameserver.Server) bool) {
		for _, g := range v.groups {
			for s := range inOrder(g.servers, v.order) {
				if !yield(s) {
					return
				}
			}
		}
	}
}

// inOrder yields sorted servers. Under a random order it starts anywhere among them.
func inOrder(servers []*gameserver.Server, order request.Order) iter.Seq[*gameserver.Server] {
	return func(yield func(*gameserver.Server) bool) {
		start := 0
		if order.IsRandom() && len(servers) > 0 {
			start = rand.IntN(len(servers))
		}
		for i := range servers {
			if !yield(servers[(start+i)%len(servers)]) {
				return
			}
		}
	}
}
