package request

import (
	"fmt"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// maxListCapacity is fixed in Agones' allocator, whatever the chart allows.
const maxListCapacity = 1000

// Reason says how an action fell short.
type Reason string

// Agones skips a step that is an error, and records an event under that name. It cuts one that does not fit without a word.
const (
	CounterError Reason = "CounterActionError"
	ListError    Reason = "ListActionError"
	CounterCut   Reason = "CounterActionCut"
	ListCut      Reason = "ListActionCut"
)

// Shortfall is a step of an action that was skipped or cut. The allocation succeeds all the same.
type Shortfall struct {
	Reason  Reason
	Message string
}

type shortfalls []Shortfall

func (s *shortfalls) add(reason Reason, format string, args ...any) {
	*s = append(*s, Shortfall{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// Shortfalls returns the steps that allocating the server skips or cuts.
func (r *Request) Shortfalls(s *gameserver.Server) []Shortfall {
	if len(r.counters) == 0 && len(r.lists) == 0 {
		return nil
	}
	return r.act(s.Clone())
}

// act applies the actions to a clone.
func (r *Request) act(s *gameserver.Server) (short shortfalls) {
	for name, action := range r.counters {
		if counter, ok := s.Counters[name]; ok {
			s.Counters[name] = actOnCounter(name, counter, action, &short)
		} else if action.GetCapacity() != nil || action.GetAction() != nil {
			short.add(CounterError, "the server has no counter %.64q", name)
		}
	}
	for name, action := range r.lists {
		if list, ok := s.Lists[name]; ok {
			s.Lists[name] = actOnList(name, list, action, &short)
		} else if action.GetCapacity() != nil || len(action.GetAddValues())+len(action.GetDeleteValues()) > 0 {
			short.add(ListError, "the server has no list %.64q", name)
		}
	}
	return short
}

func actOnCounter(name string, counter gameserver.Counter, action *allocationpb.CounterAction, short *shortfalls) gameserver.Counter {
	if capacity := action.GetCapacity(); capacity != nil {
		counter.Capacity = capacity.GetValue()
		if counter.Available() < 0 {
			short.add(CounterCut, "the count %d of %.64q was lowered to its new capacity, %d", counter.Count, name, counter.Capacity)
			counter.Count = counter.Capacity
		}
	}
	if action.GetAction() == nil {
		return counter
	}
	wanted := counter.Count
	switch verb := action.GetAction().GetValue(); verb {
	case "Increment":
		wanted += action.GetAmount().GetValue() // an overflow wraps and ends as 0, as in Agones
	case "Decrement":
		wanted -= action.GetAmount().GetValue()
	default:
		short.add(CounterError, "the action on the counter %.64q is %.64q, and must be Increment or Decrement", name, verb)
		return counter
	}
	counter.Count = max(0, min(wanted, counter.Capacity))
	if counter.Count != wanted {
		short.add(CounterCut, "the counter %.64q stopped at %d, and not at %d", name, counter.Count, wanted)
	}
	return counter
}

func actOnList(name string, list gameserver.List, action *allocationpb.ListAction, short *shortfalls) gameserver.List {
	cutTail := func() {
		if over := -list.Available(); over > 0 {
			short.add(ListCut, "the list %.64q has room for %d values, so its last %d were dropped", name, list.Capacity, over)
			list.Values = list.Values[:list.Capacity]
		}
	}
	if capacity := action.GetCapacity(); capacity.GetValue() > maxListCapacity {
		short.add(ListError, "the capacity of the list %.64q cannot be %d, since the limit is %d", name, capacity.GetValue(), maxListCapacity)
	} else if capacity != nil {
		list.Capacity = capacity.GetValue()
		cutTail()
	}
	if added := action.GetAddValues(); len(added) > 0 {
		list.Values = gameserver.Without(slices.Concat(list.Values, added), nil)
		cutTail()
	}
	if deleted := action.GetDeleteValues(); len(deleted) > 0 {
		list.Values = gameserver.Without(list.Values, deleted)
	}
	return list
}
