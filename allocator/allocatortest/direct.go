package allocatortest

import (
	"maps"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// SetDirect makes replicas the in-process allocator, or Agones' again, as a rollout
// does. It applies to the replicas with those indexes in [Cluster.Replicas], or to
// all if none is given. The connections of those that change are cut. See [WithDirect].
func (c *Cluster) SetDirect(direct bool, replicas ...int) {
	changed := map[*replica]bool{}
	for _, r := range c.replicas {
		if len(replicas) == 0 || slices.Contains(replicas, r.index) {
			changed[r] = r.direct.Swap(direct) != direct
		}
	}
	for _, open := range c.conns.list() {
		if changed[open.replica] {
			open.Close()
		}
	}
}

// allocateDirectly is [ledger.allocate] as the in-process allocator does it. That
// hides no server, and reads back a write that is in doubt.
func (l *ledger) allocateDirectly(t try) (allocation, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, selector := range t.selectors {
		if isLookup(t.req, selector) {
			if e, s := l.lookUp(t.req, selector); e != nil {
				l.relabel(e, s, t.req)
				return allocation{reply: e.replyFor(s)}, nil
			}
		} else if e := l.best(try{req: t.req, batch: noBatch}, selector); e != nil {
			return l.take(e, t.req)
		}
	}
	return allocation{}, errNoServer
}

// lookUp returns a server that a lookup selects, and the share that it means if the record has one.
// The labels of an allocation that has ended or was given back select nothing.
func (l *ledger) lookUp(req *allocationpb.AllocationRequest, selector *allocationpb.GameServerSelector) (*entry, *share) {
	wanted := selector.GetMatchLabels()
	isWanted := func(s *share) bool {
		isAttempt := func(id string) bool { return id != "" && (hasValue(wanted, id) || hasValue(wanted, id+keptSuffix)) }
		return slices.ContainsFunc(s.attempts, isAttempt) || s.key != "" && hasValue(wanted, s.key)
	}
	for e := range l.index.candidates(req.GetNamespace(), selector) {
		s := e.record.find(isWanted)
		if e.matches(selector) && (s == nil || e.isCurrent() && !s.released) {
			return e, s
		}
	}
	return nil, nil
}

// relabel is all that a lookup does. The game sees no allocation.
func (l *ledger) relabel(e *entry, s *share, req *allocationpb.AllocationRequest) {
	patch := wire.Patch(req)
	changed := e.clone()
	for name, value := range patch.GetLabels() {
		if isRouters(name, value) {
			changed.Labels[name] = value
		}
	}
	if maps.Equal(changed.Labels, e.Labels) {
		return
	}
	for name, value := range patch.GetAnnotations() {
		if isRouters(name, value) {
			changed.Annotations[name] = value
		}
	}
	attempt := patch.GetLabels()[attemptLabel]
	if s != nil && attempt != "" {
		s.kept = true
		if patch.GetLabels()[keyLabel] != "" {
			s.attempts = append(s.attempts, attempt)
			l.byAttempt[attempt] = e
		}
	}
	l.write(e, changed)
}

// take allocates e, and enters that in its record.
func (l *ledger) take(e *entry, req *allocationpb.AllocationRequest) (allocation, error) {
	before := e.GameServer
	after := e.clone()
	if !e.Allocated {
		maps.DeleteFunc(after.Labels, isRouters)
		maps.DeleteFunc(after.Annotations, isRouters)
	}
	after.allocate(req)
	if annotationBytes(after.Annotations) > maxAnnotationBytes {
		return allocation{}, errUpdate
	}

	partial := e.Allocated && !e.isFullyRecorded()
	if !e.isCurrent() {
		l.forgetRecord(e)
		e.record.match = after.Matches
	}
	e.record.partial = partial
	for _, earlier := range e.record.shares {
		earlier.whole = false
	}
	s := e.record.newShare(req, &before, &after)
	e.record.shares = append(e.record.shares, s)
	e.record.tookWhole = e.record.tookWhole || s.whole
	e.record.overwritten = false
	l.byAttempt[s.attempts[0]] = e
	l.byKeyID[s.keyID] = e
	l.write(e, after)
	return allocation{reply: e.replyFor(nil), wasReady: !before.Allocated}, nil
}

func (l *ledger) forgetRecord(e *entry) {
	for _, s := range e.record.shares {
		for _, attempt := range s.attempts {
			delete(l.byAttempt, attempt)
		}
		if l.byKeyID[s.keyID] == e {
			delete(l.byKeyID, s.keyID)
		}
	}
	e.record = record{}
}
