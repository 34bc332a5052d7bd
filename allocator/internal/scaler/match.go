package scaler

import (
	"maps"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// An unmatched want starts no server for retryAfter, and then one at a time. It is forgotten after unmatchedMemory.
	retryAfter      = 5 * time.Minute
	unmatchedMemory = time.Hour
	maxUnmatched    = 256
	// flowingFor is how long after a success the waiters keep to that cluster, and leave others' servers idle.
	flowingFor = 2 * time.Second
)

// mayMatch reports whether the Fleet's new servers may match a selector. If the selector
// names the Fleet, its other labels are taken on trust, since the template's are not known.
// Otherwise the Fleet's own labels stand in for the template's.
func (f *Fleet) mayMatch(selector *demand.Selector) bool {
	named := namesFleets(selector)
	for key, want := range selector.Labels {
		if value, has := f.label(key); (key == wire.FleetLabel || !named) && (!has || value != want) {
			return false
		}
	}
	for _, e := range selector.Expressions {
		if (e.Key == wire.FleetLabel || !named) && !f.satisfies(e) {
			return false
		}
	}
	for tally, needed := range selector.Free {
		if free, has := f.Template[tally]; f.Template != nil && (!has || free < needed) {
			return false
		}
	}
	return true
}

func namesFleets(selector *demand.Selector) bool {
	return selector.Labels[wire.FleetLabel] != "" || slices.ContainsFunc(selector.Expressions, func(e demand.Expression) bool {
		return e.Key == wire.FleetLabel && e.Operator == allocationpb.LabelMatchExpressions_In
	})
}

func (f *Fleet) label(key string) (value string, has bool) {
	if key == wire.FleetLabel {
		return f.Name, true
	}
	value, has = f.Labels[key]
	return value, has
}

func (f *Fleet) satisfies(e demand.Expression) bool {
	value, has := f.label(e.Key)
	switch e.Operator {
	case allocationpb.LabelMatchExpressions_Exists:
		return has
	case allocationpb.LabelMatchExpressions_DoesNotExist:
		return !has
	case allocationpb.LabelMatchExpressions_NotIn:
		return !has || !slices.Contains(e.Values, value)
	default:
		return has && slices.Contains(e.Values, value)
	}
}

// fit is how many matches of a want one new server holds, and the counter or list that limits them, if any.
func (f *Fleet) fit(want *demand.Want) (matches int64, limit demand.Tally) {
	for _, tally := range slices.Sorted(maps.Keys(want.Rooms)) {
		room := want.Rooms[tally]
		free, has := f.Template[tally]
		if !has || free < room.Needs || room.Takes < 1 {
			return 1, ""
		}
		if n := (free-room.Needs)/room.Takes + 1; limit == "" || n < matches {
			matches, limit = n, tally
		}
	}
	return max(matches, 1), limit
}

// reviewUnmatched notes the wants that have been pending beside the Fleet's
// idle servers, which more of the same would not serve, and clears those that it has served since.
func (f *Fleet) reviewUnmatched(groups []demand.Group) {
	now := f.AskedAt
	maps.DeleteFunc(f.Unmatched, func(_ uint64, at time.Time) bool { return now.Sub(at) > unmatchedMemory })
	isServed := map[uint64]bool{}
	for _, group := range groups {
		id := group.Want.ID
		for _, serving := range group.Served {
			here := serving.Place == f.Place && (serving.Fleet == f.Name || serving.Fleet == "")
			isServed[id] = isServed[id] || serving.Ago < flowingFor || here && serving.Ago < settleTime
			if here && serving.Ago < now.Sub(f.Unmatched[id]) {
				delete(f.Unmatched, id)
			}
		}
	}
	if !f.hasIdleServers() {
		return
	}
	for _, group := range groups {
		if group.PendingFor >= settleTime && !isServed[group.Want.ID] && f.isFor(&group) {
			f.Unmatched[group.Want.ID] = now
		}
	}
}

func (f *Fleet) isFor(group *demand.Group) bool {
	mayMatch := func(selector demand.Selector) bool { return f.mayMatch(&selector) }
	return slices.Contains(group.Order, f.Place) && slices.ContainsFunc(group.Want.Selectors, mayMatch)
}

// trimUnmatched bounds the record. It comes after the decision, so the wants that it drops have counted in that.
func (f *Fleet) trimUnmatched() {
	wants := slices.Sorted(maps.Keys(f.Unmatched))
	slices.SortStableFunc(wants, func(a, b uint64) int { return f.Unmatched[b].Compare(f.Unmatched[a]) })
	for _, want := range wants[min(len(wants), maxUnmatched):] {
		delete(f.Unmatched, want)
	}
}
