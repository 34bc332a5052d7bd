package plan

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// rivalMemory is how long another allocator counts as active after its last allocation.
const rivalMemory = 30 * time.Second

// rivals keeps out of the way of other allocators, with no leader and no messages.
//
// The servers lie on a ring by the hash of their names, and each replica takes
// the nearest after a position of its own. Replicas thus work through different
// arcs, and one that runs into another moves.
type rivals struct {
	// seen is when another allocator last took a server, by namespace.
	seen     map[string]time.Time
	position uint64
	// moves counts the changes of position. While mustMove is set, the latest has yet to find its place.
	moves    int
	mustMove bool
}

func newRivals() rivals { return rivals{seen: map[string]time.Time{}, position: rand.Uint64()} }

// notice takes a server that has just been allocated, perhaps by us. first is our first claim on it, if any.
func (r *rivals) notice(s *gameserver.Server, first *Claim) {
	allocated := s.Annotations[gameserver.LastAllocated]
	if first != nil && first.writing != nil && allocated == first.writing.Annotations[gameserver.LastAllocated] {
		return
	}
	r.seen[s.Namespace] = time.Now()
	if first != nil && first.writing != nil && first.opens && first.moves == r.moves {
		r.mustMove = true
		r.moves++
	}
}

// hasLeft reports whether a claim that has yet to write is in an arc that we have left. It is cheaper to choose again than to collide.
func (r *rivals) hasLeft(c *Claim) bool { return c.opens && c.writing == nil && c.moves != r.moves }

func (r *rivals) activeIn(namespace string) bool { return time.Since(r.seen[namespace]) < rivalMemory }

// nearest returns the first of the servers after our position.
func (r *rivals) nearest(servers []*gameserver.Server) *gameserver.Server {
	if r.mustMove { // to a free server, since an arc that is used up leads straight to whoever is using it
		r.position = servers[rand.IntN(len(servers))].Hash
		r.mustMove = false
	}
	return slices.MinFunc(servers, func(a, b *gameserver.Server) int { return cmp.Compare(a.Hash-r.position, b.Hash-r.position) })
}
