package scaler

import (
	"iter"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/internal/demand"
)

// share is one Fleet's part of the demand. Amounts are in servers, of which a room is a fraction.
type share struct {
	fleet *Fleet
	// waiting is for the matches that are pending, and expected for those that will arrive.
	waiting, expected float64
	// roomUsed is the room on its Allocated servers that matches have been counted against.
	roomUsed map[demand.Tally]float64
	// trial asks for one server, to learn how much room the Fleet's servers have, or whether they start at all.
	trial bool

	// The rest explains the decision.
	matches, unmatched float64
	rate               float64
	turnedAway         bool
}

// claim is a group of matches, and the Fleets that could serve it in order.
type claim struct {
	group  *demand.Group
	offers []offer
	// left is how many of its matches have yet to be counted somewhere.
	left float64
}

type offer struct {
	*share
	// cost is the servers that one match takes. It is 0 while the size of a server is not known.
	cost float64
	room demand.Tally // "" for whole servers
}

// plan divides the demand among fleets, which are sorted by name, and returns the share of one of them.
// Each match counts once. Every router makes the same plan from the same records.
func plan(asking *Fleet, fleets []*Fleet, groups []demand.Group) *share {
	var own *share
	byPlace := map[demand.Place][]*share{}
	for _, f := range fleets {
		s := &share{fleet: f, roomUsed: map[demand.Tally]float64{}}
		byPlace[f.Place] = append(byPlace[f.Place], s)
		if f == asking {
			own = s
		}
	}
	claims := make([]*claim, len(groups))
	for i := range groups {
		claims[i] = newClaim(&groups[i], byPlace, asking.Interval == 0)
	}
	countWaiting(claims)
	forecast(claims)
	countExpected(claims)
	return own
}

// newClaim finds a group's Fleets. At a Fleet's first question, a better cluster
// may just not have asked yet, so the group then goes no further than that.
func newClaim(group *demand.Group, byPlace map[demand.Place][]*share, firstQuestion bool) *claim {
	c := &claim{group: group, left: float64(group.Pending)}
	for _, place := range group.Order {
		if firstQuestion && len(byPlace[place]) == 0 {
			break
		}
		var seen []*share
		for i := range group.Want.Selectors {
			for _, s := range byPlace[place] {
				if s.fleet.mayMatch(&group.Want.Selectors[i]) && !slices.Contains(seen, s) {
					seen = append(seen, s)
					c.consider(s)
				}
			}
		}
	}
	return c
}

func (c *claim) consider(s *share) {
	f, want := s.fleet, c.group.Want
	isPending := c.group.Pending > 0
	if at, unmatched := f.Unmatched[want.ID]; unmatched {
		s.unmatched += float64(c.group.Pending)
		s.trial = s.trial || isPending && f.AskedAt.Sub(at) > retryAfter
		return
	}
	s.trial = s.trial || isPending && !f.isDelivering()
	if len(want.Rooms) > 0 && f.Template == nil && f.Max > 0 && f.isDelivering() {
		c.offers = append(c.offers, offer{share: s})
		return
	}
	matches, room := f.fit(want)
	c.offers = append(c.offers, offer{share: s, cost: 1 / float64(matches), room: room})
}

// countWaiting counts pending matches first against what is already on its way, in
// any of their clusters, since they take whichever server comes first. The rest go to
// the first Fleet that can grow. One that is not delivering is better than none.
func countWaiting(claims []*claim) {
	for c, o := range offers(claims) {
		c.useRoom(o, o.fleet.newRoom(o.room))
	}
	for c, o := range offers(claims) {
		if o.fleet.isDelivering() {
			c.wait(o, o.fleet.onItsWay())
		}
	}
	for _, delivering := range []bool{true, false} {
		for c, o := range offers(claims) {
			if o.fleet.isDelivering() == delivering {
				c.wait(o, o.fleet.headroom())
				o.turnedAway = o.turnedAway || c.left > 0
			}
		}
	}
}

// forecast sets each claim's left to the matches that are expected. Rates are worked
// out for each Fleet, since a group of one router has too few arrivals to judge by.
func forecast(claims []*claim) {
	byFirst := map[*share][]*claim{}
	for _, c := range claims {
		c.left = 0
		if len(c.offers) > 0 {
			first := max(slices.IndexFunc(c.offers, func(o offer) bool { return o.fleet.isDelivering() }), 0)
			byFirst[c.offers[first].share] = append(byFirst[c.offers[first].share], c)
		}
	}
	for s, claims := range byFirst {
		all := demand.Group{Arrivals: map[int]int{}}
		for _, c := range claims {
			for age, count := range c.group.Arrivals {
				all.Arrivals[age] += count
			}
		}
		rate, span := steadyRate(all.Arrivals, s.fleet.lead())
		arrived := arrivalsWithin(&all, span)
		if arrived == 0 {
			continue
		}
		s.rate = max(rate, min(s.fleet.Rate, deepestLull*float64(arrived)/float64(span)))
		perArrival := s.fleet.expectedMatches(s.rate) / float64(arrived)
		for _, c := range claims {
			c.left = perArrival * float64(arrivalsWithin(c.group, span))
		}
	}
}

func countExpected(claims []*claim) {
	for _, delivering := range []bool{true, false} {
		for c, o := range offers(claims) {
			if o.fleet.isDelivering() != delivering {
				continue
			}
			if c.group.Pending == 0 {
				c.useRoom(o, o.fleet.Counts.Tallies[o.room].freeOnAllocated())
			} else {
				c.useRoom(o, o.fleet.newRoom(o.room))
			}
			o.expected += o.cost * c.take(o, o.fleet.headroom()-o.waiting-o.expected)
			o.turnedAway = o.turnedAway || c.left > 0
		}
	}
}

// offers yields each claim's offers in order, for as long as it has matches left.
func offers(claims []*claim) iter.Seq2[*claim, offer] {
	return func(yield func(*claim, offer) bool) {
		for _, c := range claims {
			for _, o := range c.offers {
				if c.left > 0 && !yield(c, o) {
					return
				}
			}
		}
	}
}

// take returns how many of the claim's matches fit on that many servers, and counts them off.
func (c *claim) take(o offer, servers float64) (matches float64) {
	if o.cost == 0 {
		o.trial = true
		matches = c.left
	} else {
		matches = min(c.left, max(servers, 0)/o.cost)
	}
	c.left -= matches
	return matches
}

// wait counts the claim's matches as waiting for a Fleet, until all that wait there fill that many servers.
func (c *claim) wait(o offer, servers float64) {
	matches := c.take(o, servers-o.waiting)
	o.matches += matches
	o.waiting += o.cost * matches
}

// useRoom counts matches off against free room on a Fleet's Allocated servers.
func (c *claim) useRoom(o offer, free int64) {
	if o.room != "" {
		servers := float64(free) / float64(o.fleet.Template[o.room])
		o.roomUsed[o.room] += o.cost * c.take(o, servers-o.roomUsed[o.room])
	}
}

func (f *Fleet) headroom() float64 { return float64(f.Max - f.Counts.inUse()) }

// onItsWay is the servers that the Fleet was told to have beyond those in use and its
// buffer. A match that counted against the buffer would make a dearer cluster refill it.
func (f *Fleet) onItsWay() float64 {
	return float64(min(f.Decision.Replicas, f.Max) - f.Counts.inUse() - max(f.Decision.Buffer, f.Buffer))
}
