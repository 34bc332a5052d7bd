package plan

import (
	"math/rand/v2"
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
}

func newRivals() rivals { return rivals{seen: map[string]time.Time{}, position: rand.Uint64()} }

// notice looks for another's allocation between two versions of a server. writing is what we were making of it, if anything.
func (r *rivals) notice(earlier, later, writing *gameserver.Server) {
	allocated := later.Annotations[gameserver.LastAllocated]
	if allocated == earlier.Annotations[gameserver.LastAllocated] {
		return
	}
	if writing != nil && allocated == writing.Annotations[gameserver.LastAllocated] {
		return
	}
	r.seen[later.Namespace] = time.Now()
	if writing != nil && earlier.State == gameserver.Ready {
		r.position = rand.Uint64()
	}
}

func (r *rivals) activeIn(namespace string) bool { return time.Since(r.seen[namespace]) < rivalMemory }

func (r *rivals) distance(s *gameserver.Server) uint64 { return s.Hash - r.position }
