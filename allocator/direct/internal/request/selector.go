package request

import (
	"cmp"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// Selector matches servers that meet all of its conditions.
type Selector struct {
	State gameserver.State
	// Labels are its matchLabels and its matchExpressions.
	Labels []Requirement
	// IsLookup means that a server which it matches is found, and not allocated.
	IsLookup bool

	message *allocationpb.GameServerSelector
}

// Requirement is a condition on one label.
type Requirement struct {
	Name string
	// Values are those that the label may have. None means any.
	Values []string
	// Not turns the condition round, so a server without the label meets it.
	Not bool
}

func newSelector(message *allocationpb.GameServerSelector, isLookup bool) *Selector {
	s := &Selector{State: stateOf(message), IsLookup: isLookup, message: message}
	for name, value := range message.GetMatchLabels() {
		s.Labels = append(s.Labels, Requirement{Name: name, Values: []string{value}})
	}
	for _, expression := range message.GetMatchExpressions() {
		operator := expression.GetOperator()
		s.Labels = append(s.Labels, Requirement{
			Name:   expression.GetKey(),
			Values: slices.Compact(slices.Sorted(slices.Values(expression.GetValues()))),
			Not:    operator == allocationpb.LabelMatchExpressions_NotIn || operator == allocationpb.LabelMatchExpressions_DoesNotExist,
		})
	}
	return s
}

// stateOf takes a number that it does not know for Ready, as Agones does.
func stateOf(message *allocationpb.GameServerSelector) gameserver.State {
	if message.GetGameServerState() == allocationpb.GameServerSelector_ALLOCATED {
		return gameserver.Allocated
	}
	return gameserver.Ready
}

// Key is equal for selectors that match the same servers in the same way.
func (s *Selector) Key() string {
	if s.IsLookup {
		return "lookup" + encode(s.message)
	}
	return encode(s.message)
}

// Lists returns the conditions on lists, by name.
func (s *Selector) Lists() map[string]*allocationpb.ListSelector { return s.message.GetLists() }

// Matches reports whether the server may be chosen. It does not look at the namespace.
func (s *Selector) Matches(server *gameserver.Server) bool {
	if !server.Is(s.State) || s.IsLookup && server.LabelsOutlived {
		return false
	}
	for name, bounds := range s.message.GetCounters() {
		counter, ok := server.Counters[name]
		if !ok || !within(counter.Count, bounds.GetMinCount(), bounds.GetMaxCount()) ||
			!within(counter.Available(), bounds.GetMinAvailable(), bounds.GetMaxAvailable()) {
			return false
		}
	}
	for name, bounds := range s.message.GetLists() {
		list, ok := server.Lists[name]
		if !ok || !within(list.Available(), bounds.GetMinAvailable(), bounds.GetMaxAvailable()) {
			return false
		}
		if wanted := bounds.GetContainsValue(); wanted != "" && !slices.Contains(list.Values, wanted) {
			return false
		}
	}
	for _, requirement := range s.Labels {
		if !requirement.isMetBy(server.Labels) {
			return s.isInRecord(server)
		}
	}
	return true
}

// isInRecord reports whether the selector looks for an id whose copies later allocations have overwritten, and the record still has it.
func (s *Selector) isInRecord(server *gameserver.Server) bool {
	return s.IsLookup && len(s.Labels) == 1 && gameserver.IsSlot(s.Labels[0].Name) && s.entryIn(server) != nil
}

// entryIn returns the allocation that a lookup names, or nil if the server's record lacks it.
func (s *Selector) entryIn(server *gameserver.Server) (entry *gameserver.Entry) {
	for _, label := range s.Labels {
		entry = cmp.Or(entry, server.Find(gameserver.HeldBy(gameserver.WithoutKept(label.Values[0]))))
	}
	return entry
}

func (r Requirement) isMetBy(labels map[string]string) bool {
	value, has := labels[r.Name]
	if has && len(r.Values) > 0 {
		_, has = slices.BinarySearch(r.Values, value)
	}
	return has != r.Not
}

// within takes a highest of 0 for no limit.
func within(n, lowest, highest int64) bool { return n >= lowest && (highest == 0 || n <= highest) }
