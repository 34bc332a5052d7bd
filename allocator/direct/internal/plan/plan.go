// Package plan is the cluster as it will be once the writes in progress are
// stored. A request chooses from that and claims its server in memory, so it
// sees the requests before it: a burst fills one server before it opens the next.
package plan

import (
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/capacity"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/index"
)

// Plan is safe for concurrent use.
type Plan struct {
	mu    sync.Mutex
	slots map[gameserver.Key]*slot
	// index has the planned version of each server.
	index *index.Index
	// tally counts the stored ones.
	tally *capacity.Tally
	// claimed counts the servers that have a claim.
	claimed int
	// allocatedAt is when any allocator was last seen to allocate.
	allocatedAt time.Time
	rivals      rivals
}

// slot is one server and the claims on it.
type slot struct {
	// stored is the newest version that the API server has shown. It is nil once the server is deleted.
	stored *gameserver.Server
	// planned is stored with the claims applied.
	planned *gameserver.Server
	// claims write one after the other. It is the first one's turn.
	claims []*Claim

	// run counts the turns since the server was last left alone.
	run      int
	lastTurn time.Time
}

// New returns an empty Plan.
func New(tally *capacity.Tally) *Plan {
	return &Plan{slots: map[gameserver.Key]*slot{}, index: index.New(), tally: tally, rivals: newRivals()}
}

// Observe takes a version of a server from a watch. One that a write has already shown is ignored.
func (p *Plan) Observe(s *gameserver.Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sl := p.slots[s.Key]; sl == nil || s.Version > sl.stored.Version {
		p.put(s)
	}
}

// Put takes a server from a list, whatever its version: those go back when etcd is restored.
func (p *Plan) Put(s *gameserver.Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.put(s)
}

func (p *Plan) put(s *gameserver.Server) {
	sl := p.slots[s.Key]
	if sl != nil && sl.stored.UID == s.UID {
		p.update(sl, s)
		return
	}
	if sl != nil {
		p.remove(sl)
	}
	sl = &slot{stored: s}
	p.slots[s.Key] = sl
	p.tally.Replace(nil, s)
	p.replan(sl)
}

func (p *Plan) update(sl *slot, s *gameserver.Server) {
	earlier := sl.stored
	if s.Version >= earlier.Version {
		s.Follow(earlier)
	}
	sl.stored = s
	p.tally.Replace(earlier, s)
	isAllocation := s.Annotations[gameserver.LastAllocated] != earlier.Annotations[gameserver.LastAllocated]
	if isAllocation {
		p.allocatedAt = time.Now()
	}
	var first *Claim
	if len(sl.claims) > 0 {
		first = sl.claims[0]
	}
	if first != nil && first.writing != nil && gameserver.Equal(s, first.writing) { // just as planned
		first.stored = true
		return
	}
	if isAllocation {
		p.rivals.notice(s, first)
	}
	p.replan(sl)
}

// Delete takes the deletion of a server from a watch.
func (p *Plan) Delete(key gameserver.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sl := p.slots[key]; sl != nil {
		p.remove(sl)
	}
}

// Retain deletes the servers that a list of the namespace did not have. "" is all namespaces.
func (p *Plan) Retain(namespace string, listed map[gameserver.Key]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, sl := range p.slots {
		if !listed[key] && (namespace == "" || namespace == key.Namespace) {
			p.remove(sl)
		}
	}
}

func (p *Plan) remove(sl *slot) {
	delete(p.slots, sl.stored.Key)
	p.tally.Replace(sl.stored, nil)
	sl.stored = nil
	p.replan(sl)
}

// replan applies the claims anew, and turns away those that no longer fit. The
// first stays, since its write may be on its way.
func (p *Plan) replan(sl *slot) {
	planned := sl.stored
	for i, c := range slices.Clone(sl.claims) {
		if next := c.apply(planned); next != nil {
			planned = next
		} else if i > 0 {
			sl.claims = slices.DeleteFunc(sl.claims, c.is)
			c.lost = true
			close(c.turn)
		}
	}
	p.setPlanned(sl, planned)
}

func (p *Plan) setPlanned(sl *slot, planned *gameserver.Server) {
	if planned == sl.planned {
		return
	}
	if sl.planned != nil {
		p.index.Remove(sl.planned)
	}
	if planned != nil {
		p.index.Add(planned)
	}
	sl.planned = planned
}

// IdleFor reports whether no server has a claim, and nobody has allocated one for that long.
func (p *Plan) IdleFor(quiet time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.claimed == 0 && time.Since(p.allocatedAt) >= quiet
}
