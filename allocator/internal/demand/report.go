package demand

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/board"
)

// View is the demand of all routers.
type View struct {
	// Groups are in the same order on every router. Each router has its own, so several may be alike.
	Groups []Group
	// Incomplete is why some may be missing, or nil.
	Incomplete error
}

// Group is one router's matches with one want and one order of clusters. It
// has ages and no times, so the routers' clocks need not agree.
type Group struct {
	Want *Want `json:"want"`
	// Order has the places that are open to new matches, the best first.
	Order []Place `json:"-"`
	// Pending is how many matches have no server yet. Some have been pending throughout PendingFor.
	Pending    int           `json:"pending,omitempty"`
	PendingFor time.Duration `json:"pendingFor,omitempty"`
	// Arrivals counts matches by their age in seconds.
	Arrivals map[int]int `json:"arrivals,omitempty"`
	Served   []Serving   `json:"served,omitempty"`
}

// Serving is the last time that a Fleet served one of a group.
type Serving struct {
	Source
	Ago time.Duration `json:"ago"`
}

// report is a router's value on the board. Orders are long and alike, so each place is written once.
type report struct {
	Places []Place       `json:"places"`
	Groups []listedGroup `json:"groups"`
}

type listedGroup struct {
	Group
	Order []int `json:"order"`
}

// Read returns the demand of all routers that share the store.
func (l *Ledger) Read(ctx context.Context) View {
	shared := l.board.Read(ctx)
	view := View{Groups: l.ownGroups(), Incomplete: shared.Incomplete}
	for router, value := range shared.Others {
		groups, err := decode(value)
		if err != nil {
			view.Incomplete = fmt.Errorf("the demand of router %s: %w", router, err)
		}
		view.Groups = append(view.Groups, groups...)
	}
	slices.SortFunc(view.Groups, compareGroups)
	return view
}

// compareGroups puts the groups with the fewest clusters first, since they cannot go elsewhere.
func compareGroups(a, b Group) int {
	if c := cmp.Or(cmp.Compare(len(a.Order), len(b.Order)), cmp.Compare(a.Want.ID, b.Want.ID)); c != 0 {
		return c
	}
	return slices.CompareFunc(a.Order, b.Order, func(a, b Place) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Namespace, b.Namespace))
	})
}

func (l *Ledger) ownGroups() []Group {
	open := openWaysOf(l.routes.Snapshot())
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tidyLocked(now)
	refused := l.refusedLocked()
	groups := make([]Group, 0, len(l.groups))
	for _, g := range l.groups {
		group := Group{Want: g.want, Pending: g.waiting + refused[g], Arrivals: g.arrivals.byAge(now)}
		if group.Pending > 0 {
			group.PendingFor = now.Sub(g.pendingSince)
		}
		for _, w := range g.order {
			if open.has(w) {
				group.Order = append(group.Order, w.Place)
			}
		}
		for source, at := range g.servedAt {
			group.Served = append(group.Served, Serving{Source: source, Ago: now.Sub(at)})
		}
		if len(group.Order) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// refusedLocked counts each key once. Calls without a key may be one match that
// keeps asking, so they count by how many there were in an average second.
func (l *Ledger) refusedLocked() map[*group]int {
	weights := map[*group]int{}
	for r := range maps.Values(l.refusals) {
		if r.keyed {
			weights[r.group] += refusalSeconds
		} else {
			weights[r.group]++
		}
	}
	for g, weight := range weights {
		weights[g] = (weight + refusalSeconds - 1) / refusalSeconds
	}
	return weights
}

// encode leaves out the smallest groups if they do not all fit on the board.
func encode(groups []Group) []byte {
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Pending, a.Pending), cmp.Compare(len(b.Arrivals), len(a.Arrivals)), compareGroups(a, b))
	})
	for ; len(groups) > 0; groups = groups[:len(groups)/2] {
		if value, err := json.Marshal(newReport(groups)); err == nil && len(value) <= board.MaxValue {
			return value
		}
	}
	return nil
}

func newReport(groups []Group) report {
	var r report
	indexes := map[Place]int{}
	for _, group := range groups {
		listed := listedGroup{Group: group}
		for _, place := range group.Order {
			if _, known := indexes[place]; !known {
				indexes[place] = len(r.Places)
				r.Places = append(r.Places, place)
			}
			listed.Order = append(listed.Order, indexes[place])
		}
		r.Groups = append(r.Groups, listed)
	}
	return r
}

func decode(value []byte) ([]Group, error) {
	var r report
	if err := json.Unmarshal(value, &r); err != nil {
		return nil, err
	}
	groups := make([]Group, 0, len(r.Groups))
	for i, listed := range r.Groups {
		isUnknown := func(index int) bool { return index < 0 || index >= len(r.Places) }
		if listed.Want == nil || slices.ContainsFunc(listed.Order, isUnknown) {
			return nil, fmt.Errorf("group %d is malformed", i)
		}
		for _, index := range listed.Order {
			listed.Group.Order = append(listed.Group.Order, r.Places[index])
		}
		groups = append(groups, listed.Group)
	}
	return groups, nil
}
