package allocatortest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// The states of an allocation.
const (
	unknown  = allocationpb.AllocationStatus_UNKNOWN
	notSeen  = allocationpb.AllocationStatus_NOT_SEEN
	running  = allocationpb.AllocationStatus_RUNNING
	ended    = allocationpb.AllocationStatus_ENDED
	released = allocationpb.AllocationStatus_RELEASED
	shared   = allocationpb.AllocationStatus_SHARED
	kept     = allocationpb.AllocationStatus_KEPT
)

// finding is what the cluster can say of an allocation. Its entry and share are set if it is running.
type finding struct {
	state allocationpb.AllocationStatus_State
	entry *entry
	share *share
}

func (f finding) status() *allocationpb.AllocationStatus {
	status := &allocationpb.AllocationStatus{State: f.state}
	if f.entry != nil {
		status.Server = f.entry.replyFor(f.share)
	}
	return status
}

func (l *ledger) inspect(req *allocationpb.InspectRequest) *allocationpb.AllocationStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.find(req.GetAllocation())
	if found.state == running && req.GetKeep() {
		found.share.kept = true
	}
	return found.status()
}

func (l *ledger) giveBack(req *allocationpb.GiveBackRequest) (status *allocationpb.AllocationStatus, hadEffect bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.find(req.GetAllocation())
	if found.state != running {
		return found.status(), false
	}
	e, s := found.entry, found.share
	hasServerToItself := s.whole && !e.record.overwritten
	tookWhole := e.record.tookWhole && s == e.record.shares[0]
	switch {
	case req.GetOrphan() && (s.kept || e.Labels[attemptLabel] == s.attempts[0]+keptSuffix):
		return finding{kept, e, s}.status(), false
	case tookWhole && !hasServerToItself && len(s.counts) == 0:
		return finding{shared, e, s}.status(), false
	}

	s.released = true
	after := e.clone()
	e.record.unlabel(s, &after)
	if hasServerToItself {
		after.Allocated = false
		after.Shutdown = true
	} else {
		e.record.free(s, &after)
	}
	l.write(e, after)
	return finding{released, e, s}.status(), true
}

// find needs l.mu.
func (l *ledger) find(ref *allocationpb.AllocationRef) finding {
	attempt := strings.TrimSuffix(ref.GetAttempt(), keptSuffix)
	e := l.byName[ref.GetGameServerName()]
	absent := finding{state: ended}
	if ref.GetGameServerName() == "" {
		e = l.serverOf(ref.GetNamespace(), attempt, ref.GetKeyId())
		absent = finding{state: notSeen}
	}
	if e == nil || e.Namespace != ref.GetNamespace() {
		return absent
	}
	s := e.record.find(func(s *share) bool {
		return attempt != "" && slices.Contains(s.attempts, attempt) || attempt == "" && s.keyID == ref.GetKeyId()
	})
	id := cmp.Or(attempt, ref.GetKeyId())
	switch {
	case s != nil && s.released:
		return finding{state: released}
	case s != nil && e.isCurrent():
		return finding{running, e, s}
	case s == nil && e.Allocated && (hasValue(e.Labels, id) || hasValue(e.Labels, id+keptSuffix)):
		return finding{state: unknown}
	case s == nil && e.Allocated && !e.isFullyRecorded(): // Agones' allocator may have overwritten its labels
		return finding{state: unknown}
	default:
		return finding{state: ended}
	}
}

// serverOf finds the server of an attempt, or else of a key: by the records, or else by the labels.
func (l *ledger) serverOf(namespace, attempt, keyID string) *entry {
	if attempt == "" {
		return cmp.Or(l.labelled(namespace, keyIDLabel, keyID), l.byKeyID[keyID])
	}
	e := cmp.Or(l.byAttempt[attempt], l.labelled(namespace, attemptLabel, attempt), l.labelled(namespace, attemptLabel, attempt+keptSuffix))
	if e == nil { // the label that is named after the attempt
		e = l.labelled(namespace, routerPrefix+"trail."+attempt[max(len(attempt)-5, 0):], attempt)
	}
	for i := 0; e == nil && i < len(trailLabels); i++ {
		e = l.labelled(namespace, trailLabels[i], attempt)
	}
	return e
}

func (l *ledger) labelled(namespace, label, value string) *entry {
	for e := range l.index.candidates(namespace, &allocationpb.GameServerSelector{
		GameServerState: allocationpb.GameServerSelector_ALLOCATED,
		MatchLabels:     map[string]string{label: value},
	}) {
		if e.Labels[label] == value {
			return e
		}
	}
	return nil
}

// trailLabels are those in which routers leave the ids of keyed and shared attempts.
var trailLabels = func() (names []string) {
	for i := range 4 * 32 {
		names = append(names, fmt.Sprintf("%strail.%c%02d", routerPrefix, 'a'+i/32, i%32))
	}
	return names
}()
