package allocator

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// fullAfter is more than one, because under a burst Agones can say "no server" falsely.
	fullAfter = 3
	// fullFor is how long requests go elsewhere before one is let through.
	fullFor = time.Second
	// fullMemory is how long an answer counts towards a run.
	fullMemory = 5 * time.Second
	maxFleets  = 4096
)

// fleet is what a "no server" answer speaks of: these selectors, in one policy's cluster and namespace.
type fleet struct {
	policy    *tally
	selectors uint64
}

type fullRun struct {
	answers     int
	last, until time.Time
}

// fullness remembers which fleets keep answering "no server".
type fullness struct {
	seed maphash.Seed
	mu   sync.Mutex
	runs *simplelru.LRU[fleet, *fullRun]
}

func newFullness() *fullness {
	runs, _ := simplelru.NewLRU[fleet, *fullRun](maxFleets, nil) // fails only for a size below 1
	return &fullness{seed: maphash.MakeSeed(), runs: runs}
}

// putsOff reports whether the call should ask the other clusters first.
func (f *fullness) putsOff(c *call, at *route) bool {
	if !at.tally.wasFullWithin(fullMemory) {
		return false
	}
	fleet, now := f.fleet(c, at), time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	run, ok := f.runs.Get(fleet)
	if !ok || run.answers < fullAfter || now.Sub(run.last) > fullMemory {
		return false
	}
	if now.Before(run.until) {
		return true
	}
	run.until = now.Add(fullFor) // this call finds out, and the rest keep away meanwhile
	return false
}

func (f *fullness) observe(c *call, at *route, outcome Outcome) {
	full := outcome == OutcomeNoCapacity
	if !full && (outcome != OutcomeAllocated || !at.tally.wasFullWithin(fullMemory)) {
		return
	}
	fleet, now := f.fleet(c, at), time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !full {
		f.runs.Remove(fleet)
		return
	}
	run, ok := f.runs.Get(fleet)
	if !ok || now.Sub(run.last) > fullMemory {
		run = &fullRun{}
		f.runs.Add(fleet, run)
	}
	run.answers, run.last, run.until = run.answers+1, now, now.Add(fullFor)
}

func (f *fullness) fleet(c *call, at *route) fleet {
	if c.selectorHash == 0 {
		selecting := &allocationpb.AllocationRequest{Namespace: c.query.Namespace, GameServerSelectors: wire.Selectors(c.req)}
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(selecting) // such a request fails when it is sent
		c.selectorHash = maphash.Bytes(f.seed, encoded) | 1
	}
	return fleet{policy: at.tally, selectors: c.selectorHash}
}
