package demand

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxWantBytes bounds a Want's JSON. A request that needs more is not counted.
const maxWantBytes = 4 << 10

// Want is what a request needs of a server that has just started. It leaves out
// the selectors for Allocated servers, which often differ from call to call.
type Want struct {
	// ID is equal for equal wants, in every process.
	ID uint64 `json:"id"`
	// Selectors are those for Ready servers, in order.
	Selectors []Selector `json:"selectors"`
	// Rooms is empty unless the request shares servers by their counters or lists.
	Rooms map[Tally]Room `json:"rooms,omitempty"`
}

// Selector is a GameServerSelector, as far as a Fleet's status can answer it.
type Selector struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Expressions []Expression      `json:"expressions,omitempty"`
	// Free is how much must be available of each counter and list.
	Free map[Tally]int64 `json:"free,omitempty"`
	// Rest stands for the other conditions, so that wants which differ in them stay apart.
	Rest uint64 `json:"rest,omitempty"`
}

// Expression is one of a selector's matchExpressions.
type Expression struct {
	Key      string                                      `json:"key"`
	Operator allocationpb.LabelMatchExpressions_Operator `json:"operator"`
	Values   []string                                    `json:"values,omitempty"`
}

// Room is one match's share of a counter or a list.
type Room struct {
	// Takes is how much the match uses up, and Needs how much must be free for it to join. Both are at least 1.
	Takes int64 `json:"takes"`
	Needs int64 `json:"needs"`
}

// Tally names a counter or a list.
type Tally string

// Counter returns the Tally of a counter.
func Counter(name string) Tally { return Tally("counter " + name) }

// List returns the Tally of a list.
func List(name string) Tally { return Tally("list " + name) }

// wantOf returns nil for a request that no new server could serve, such as a backfill.
func wantOf(req *backend.Request) *Want {
	if wire.OnlyBackfills(req.Selectors) {
		return nil
	}
	want := &Want{Rooms: roomsOf(req)}
	for _, selector := range req.Selectors {
		if selector.GetGameServerState() == allocationpb.GameServerSelector_READY {
			want.Selectors = append(want.Selectors, selectorOf(selector))
		}
	}
	if len(want.Selectors) == 0 {
		want.Selectors = []Selector{{}}
	}
	encoded, err := json.Marshal(want)
	if err != nil || len(encoded) > maxWantBytes {
		return nil
	}
	want.ID = xxhash.Sum64(encoded)
	return want
}

func selectorOf(from *allocationpb.GameServerSelector) Selector {
	selector := Selector{Labels: maps.Clone(from.GetMatchLabels()), Free: freeOf(from)}
	for _, e := range from.GetMatchExpressions() {
		expression := Expression{Key: e.GetKey(), Operator: e.GetOperator(), Values: slices.Clone(e.GetValues())}
		selector.Expressions = append(selector.Expressions, expression)
	}
	if len(selector.Free) > 0 {
		selector.Rest = xxhash.Sum64(backend.AppendCanonical(nil, from.ProtoReflect()))
	}
	return selector
}

func freeOf(selector *allocationpb.GameServerSelector) map[Tally]int64 {
	if len(selector.GetCounters())+len(selector.GetLists()) == 0 {
		return nil
	}
	free := map[Tally]int64{}
	for name, counter := range selector.GetCounters() {
		free[Counter(name)] = counter.GetMinAvailable()
	}
	for name, list := range selector.GetLists() {
		free[List(name)] = list.GetMinAvailable()
	}
	return free
}

// roomsOf reads the selectors that look for room on an Allocated server. The match takes
// what the request's actions add. Without an action the game counts, and it takes what it needs.
func roomsOf(req *backend.Request) map[Tally]Room {
	if !req.MayBackfill() {
		return nil
	}
	rooms := map[Tally]Room{}
	for _, selector := range req.Selectors {
		if selector.GetGameServerState() == allocationpb.GameServerSelector_READY {
			continue
		}
		for tally, needs := range freeOf(selector) {
			if _, known := rooms[tally]; !known && needs > 0 {
				rooms[tally] = Room{Takes: needs, Needs: needs}
			}
		}
	}
	for tally, added := range addedBy(req.Message) {
		if room, known := rooms[tally]; known && added > 0 {
			rooms[tally] = Room{Takes: added, Needs: max(room.Needs, added)}
		}
	}
	return rooms
}

func addedBy(message *allocationpb.AllocationRequest) map[Tally]int64 {
	added := map[Tally]int64{}
	for name, action := range message.GetCounters() {
		if action.GetAction().GetValue() == "Increment" {
			added[Counter(name)] = action.GetAmount().GetValue()
		}
	}
	for name, action := range message.GetLists() {
		added[List(name)] = int64(len(action.GetAddValues()))
	}
	return added
}
