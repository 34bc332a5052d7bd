package allocatortest

import (
	"maps"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// The labels of routers.
const (
	routerPrefix = "allocrouter/"
	attemptLabel = routerPrefix + "attempt"
	keyLabel     = routerPrefix + "key"
	keyIDLabel   = routerPrefix + "key-id"
	orphanLabel  = routerPrefix + "orphan"
	keptSuffix   = "-kept"
)

// record is what the in-process allocator has given out of one server, in one of its matches.
type record struct {
	match  int // the server's Matches then
	shares []*share
	// tookWhole is set if the first share was whole when it was made.
	tookWhole bool
	// overwritten is set if another allocator has had the server since the last share.
	overwritten bool
	// partial is set if one had it before a share.
	partial bool
}

// share is one allocation, and what it took.
type share struct {
	attempts   []string // the one that allocated, and the repeats of its key
	key, keyID string
	// whole is set if it took a Ready server for itself, and no share has followed.
	whole          bool
	kept, released bool
	counts         map[string]int64
	values         map[string][]string
}

func (r *record) newShare(req *allocationpb.AllocationRequest, before, after *GameServer) *share {
	labels := wire.Patch(req).GetLabels()
	wantsAllocated := func(s *allocationpb.GameServerSelector) bool { return !wantsReady(s) && !isLookup(req, s) }
	s := &share{
		attempts: []string{labels[attemptLabel]},
		key:      labels[keyLabel],
		keyID:    labels[keyIDLabel],
		whole:    !slices.ContainsFunc(wire.Selectors(req), wantsAllocated),
		counts:   map[string]int64{},
		values:   map[string][]string{},
	}
	for name, counter := range after.Counters {
		if added := counter.Count - before.Counters[name].Count; added > 0 {
			s.counts[name] = added
		}
	}
	for name, action := range req.GetLists() {
		// A value that another share holds is held by both.
		notAdded := without(before.Lists[name].Values, r.valuesHeld(name))
		isAbsent := func(value string) bool { return !slices.Contains(after.Lists[name].Values, value) }
		s.values[name] = slices.DeleteFunc(without(action.GetAddValues(), notAdded), isAbsent)
	}
	return s
}

func (r *record) valuesHeld(list string) (values []string) {
	for _, s := range r.shares {
		if !s.released {
			values = append(values, s.values[list]...)
		}
	}
	return values
}

// free removes the rooms and seats of a released share from gs, as far as the game has not done so.
func (r *record) free(s *share, gs *GameServer) {
	for name, count := range s.counts {
		if counter, ok := gs.Counters[name]; ok {
			gs.Counters[name] = Counter{Count: max(counter.Count-count, 0), Capacity: counter.Capacity}
		}
	}
	for name, values := range s.values {
		if list, ok := gs.Lists[name]; ok {
			gs.Lists[name] = List{Values: without(list.Values, without(values, r.valuesHeld(name))), Capacity: list.Capacity}
		}
	}
}

func without(values, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(unwanted, value) })
}

// find returns the newest share that matches, or nil.
func (r *record) find(matches func(*share) bool) *share {
	for _, s := range slices.Backward(r.shares) {
		if matches(s) {
			return s
		}
	}
	return nil
}

// unlabel removes the labels that lead only to a released share, so that Agones' allocator does not find it either.
func (r *record) unlabel(released *share, gs *GameServer) {
	maps.DeleteFunc(gs.Labels, func(name, value string) bool {
		id := strings.TrimSuffix(value, keptSuffix)
		holds := func(s *share) bool { return !s.released && s.isNamed(id) }
		return isRouters(name, value) && released.isNamed(id) && r.find(holds) == nil
	})
}

func (s *share) isNamed(id string) bool {
	return id != "" && (id == s.key || id == s.keyID || slices.Contains(s.attempts, id))
}

// noteOtherAllocator is for an allocation that is not in the record. It may have been a repeat of any key or seat.
func (r *record) noteOtherAllocator() {
	r.overwritten = true
	for _, s := range r.shares {
		s.kept = s.kept || s.key != "" || len(s.values) > 0
	}
}

// isCurrent reports whether the record is of the match that the server has now.
func (e *entry) isCurrent() bool { return e.Allocated && e.record.match == e.Matches }

func (e *entry) isFullyRecorded() bool {
	return e.isCurrent() && !e.record.partial && !e.record.overwritten
}

// replyFor returns the server's reply, with the labels of one of its shares. s may be nil.
func (e *entry) replyFor(s *share) *allocationpb.AllocationResponse {
	gs := e.clone()
	if s == nil || s.attempts[0] == "" {
		return gs.reply(e.number)
	}
	if !slices.Contains(s.attempts, strings.TrimSuffix(gs.Labels[attemptLabel], keptSuffix)) {
		gs.Labels[attemptLabel] = s.attempts[0]
	}
	for name, value := range map[string]string{keyLabel: s.key, keyIDLabel: s.keyID} {
		isEmptiedByMark := name == keyLabel && gs.Labels[orphanLabel] != ""
		if gs.Labels[name] != value && !isEmptiedByMark {
			gs.Labels[name] = value
		}
	}
	return gs.reply(e.number)
}

// isLookup reports whether selector only looks for an earlier allocation, by a
// router's labels. In a request that has effects, only those of its own key do.
func isLookup(req *allocationpb.AllocationRequest, selector *allocationpb.GameServerSelector) bool {
	wanted := selector.GetMatchLabels()
	conditions := len(selector.GetMatchExpressions()) + len(selector.GetCounters()) + len(selector.GetLists())
	if wantsReady(selector) || len(wanted) == 0 || conditions > 0 || !areRouters(wanted) {
		return false
	}
	patch := wire.Patch(req)
	key := patch.GetLabels()[keyLabel]
	hasEffects := hasActions(req) || !areRouters(patch.GetLabels()) || !areRouters(patch.GetAnnotations())
	return !hasEffects || key != "" && hasValue(wanted, key)
}

func hasActions(req *allocationpb.AllocationRequest) bool {
	return len(req.GetCounters()) > 0 || len(req.GetLists()) > 0
}

func hasValue(labels map[string]string, value string) bool {
	return slices.Contains(slices.Collect(maps.Values(labels)), value)
}

func isRouters(name, _ string) bool { return strings.HasPrefix(name, routerPrefix) }

func areRouters(metadata map[string]string) bool {
	for name, value := range metadata {
		if !isRouters(name, value) {
			return false
		}
	}
	return true
}
