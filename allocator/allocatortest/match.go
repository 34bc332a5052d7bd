package allocatortest

import (
	"cmp"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// selectorsOf returns a request's selectors, or one for any Ready server if it has none.
func selectorsOf(req *allocationpb.AllocationRequest) []*allocationpb.GameServerSelector {
	if selectors := wire.Selectors(req); len(selectors) > 0 {
		return selectors
	}
	return []*allocationpb.GameServerSelector{{}}
}

func wantsReady(selector *allocationpb.GameServerSelector) bool {
	return selector.GetGameServerState() != allocationpb.GameServerSelector_ALLOCATED
}

// matches leaves the namespace and the state to the ledger's index.
func (gs *GameServer) matches(selector *allocationpb.GameServerSelector) bool {
	for name, want := range selector.GetCounters() {
		counter, ok := gs.Counters[name]
		if !ok || !counter.matches(want) {
			return false
		}
	}
	for name, want := range selector.GetLists() {
		list, ok := gs.Lists[name]
		if !ok || !list.matches(want) {
			return false
		}
	}
	for key, want := range selector.GetMatchLabels() {
		if value, ok := gs.Labels[key]; !ok || value != want {
			return false
		}
	}
	return !slices.ContainsFunc(selector.GetMatchExpressions(), gs.fails)
}

func (gs *GameServer) fails(expression *allocationpb.LabelMatchExpressions) bool {
	value, exists := gs.Labels[expression.GetKey()]
	in := exists && slices.Contains(expression.GetValues(), value)
	switch expression.GetOperator() {
	case allocationpb.LabelMatchExpressions_NotIn:
		return in
	case allocationpb.LabelMatchExpressions_Exists:
		return !exists
	case allocationpb.LabelMatchExpressions_DoesNotExist:
		return exists
	default:
		return !in
	}
}

func (c Counter) matches(want *allocationpb.CounterSelector) bool {
	hasCount := within(c.Count, want.GetMinCount(), want.GetMaxCount())
	hasRoom := within(c.room(), want.GetMinAvailable(), want.GetMaxAvailable())
	return hasCount && hasRoom
}

func (l List) matches(want *allocationpb.ListSelector) bool {
	hasValue := want.GetContainsValue() == "" || slices.Contains(l.Values, want.GetContainsValue())
	hasRoom := within(l.room(), want.GetMinAvailable(), want.GetMaxAvailable())
	return hasValue && hasRoom
}

// within takes a maximum of 0 for no limit.
func within(n, least, most int64) bool { return n >= least && (most == 0 || n <= most) }

func (c Counter) room() int64 { return c.Capacity - c.Count }
func (l List) room() int64    { return l.Capacity - int64(len(l.Values)) }

// outranks compares the room left. In either order, a server that has the
// counter or list goes before one that lacks it.
func (gs *GameServer) outranks(other *GameServer, priorities []*allocationpb.Priority) bool {
	for _, priority := range priorities {
		ours, weHave := gs.roomIn(priority)
		theirs, theyHave := other.roomIn(priority)
		if weHave != theyHave {
			return weHave
		}
		if order := cmp.Compare(ours, theirs); order != 0 {
			return (order > 0) == (priority.GetOrder() == allocationpb.Priority_Descending)
		}
	}
	return false
}

func (gs *GameServer) roomIn(priority *allocationpb.Priority) (int64, bool) {
	if priority.GetType() == allocationpb.Priority_List {
		list, ok := gs.Lists[priority.GetKey()]
		return list.room(), ok
	}
	counter, ok := gs.Counters[priority.GetKey()]
	return counter.room(), ok
}
