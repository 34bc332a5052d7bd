// Package match says what has become of one allocation, from its server, and
// what it takes to keep it or give it back.
package match

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// State is what can be proved of an allocation.
type State = allocationpb.AllocationStatus_State

// The states, which cluster.proto describes.
const (
	Unknown  = allocationpb.AllocationStatus_UNKNOWN
	NotSeen  = allocationpb.AllocationStatus_NOT_SEEN
	Running  = allocationpb.AllocationStatus_RUNNING
	Ended    = allocationpb.AllocationStatus_ENDED
	Released = allocationpb.AllocationStatus_RELEASED
	Shared   = allocationpb.AllocationStatus_SHARED
	Kept     = allocationpb.AllocationStatus_KEPT
	// Forbidden is for an attempt of another scope. It is never sent.
	Forbidden State = -1
)

// Action is what a caller wants done with an allocation that is running.
type Action int

// The actions.
const (
	Inspect Action = iota
	Keep
	GiveBack
	GiveBackOrphan
)

// HashScope returns a scope as the record has it.
func HashScope(scope string) string {
	if scope == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(scope))
	return hex.EncodeToString(sum[:12])
}

// Query is an action on the allocation with one attempt, key id or entry id.
type Query struct {
	Action                  Action
	Attempt, KeyID, EntryID string
	// Given means that a caller was given the server that the query is put to.
	Given bool
	// Scope is hashed. "" reaches every allocation.
	Scope string
}

// ID returns what the index knows the allocation by.
func (q Query) ID() string {
	if q.Attempt != "" {
		return q.Attempt
	}
	return q.KeyID
}

func (q Query) reaches(e gameserver.Entry) bool { return q.Scope == "" || q.Scope == e.Scope }

func (q Query) matches(e gameserver.Entry) bool {
	switch {
	case q.EntryID != "":
		return e.ID == q.EntryID
	case q.Attempt != "":
		return slices.Contains(e.Attempts, q.Attempt)
	default:
		return e.KeyID == q.KeyID
	}
}

// entry prefers one that is the caller's and still holds its place, since a key can be used again after a release.
func (q Query) entry(s *gameserver.Server) *gameserver.Entry {
	if held := s.Record.Find(func(e gameserver.Entry) bool { return q.matches(e) && q.reaches(e) && !e.Released }); held != nil {
		return held
	}
	return s.Record.Find(q.matches)
}

// State returns what the server shows of the allocation, and its entry if it has one.
func (q Query) State(s *gameserver.Server) (State, *gameserver.Entry) {
	entry := q.entry(s)
	isLabelled := s.HasOwnLabel(q.ID())
	isAllocated := s.Is(gameserver.Allocated)
	switch {
	case entry != nil && !q.reaches(*entry) && q.Attempt != "":
		return Forbidden, nil
	case entry != nil && !q.reaches(*entry):
		return NotSeen, nil
	case entry != nil && isAllocated && !s.RecordOutlived && !entry.Released:
		if s.IsUnsure(entry) {
			return Unknown, nil
		}
		return Running, entry
	case isLabelled && isAllocated && !s.LabelsOutlived && (entry == nil || q.Attempt == "" && !s.IsFullyRecorded()):
		return Unknown, nil // Agones' allocator may have made it, or made it again for the same key
	case entry != nil && entry.Released:
		return Released, nil
	case entry != nil, isLabelled:
		return Ended, nil
	case !q.Given:
		return NotSeen, nil
	case !isAllocated, s.IsFullyRecorded():
		return Ended, nil
	default:
		return Unknown, nil
	}
}

// Outcome is State, but says why an allocation that is running may not be given back.
func (q Query) Outcome(s *gameserver.Server) (State, *gameserver.Entry) {
	state, entry := q.State(s)
	hasCount := func(share gameserver.Share) bool { return share.Count > 0 }
	switch {
	case state != Running || q.Action == Inspect || q.Action == Keep:
		return state, entry
	case q.Action == GiveBackOrphan && s.IsKept(entry):
		return Kept, entry
	case entry.Whole && !s.HasOneAllocation() && !slices.ContainsFunc(entry.Shares, hasCount):
		return Shared, entry
	default:
		return Running, entry
	}
}

// Apply returns the server after the action, or s itself if there is nothing to write.
func (q Query) Apply(s *gameserver.Server) *gameserver.Server {
	state, entry := q.Outcome(s)
	if state != Running || q.Action == Inspect || q.Action == Keep && entry.Kept {
		return s
	}
	next := s.Clone()
	switch {
	case q.Action == Keep:
		next.Keep(entry)
	case entry.Whole && s.HasOneAllocation():
		next.ShutDown(entry)
	default:
		next.Free(entry)
	}
	return next
}

// relevance orders the states of servers that have the same key: an old one may still show an earlier match.
var relevance = []State{NotSeen, Ended, Released, Forbidden, Unknown, Running}

// Relevance is higher for a server that says more of the allocation, and 0 for one that says nothing.
func (q Query) Relevance(s *gameserver.Server) int {
	state, _ := q.State(s)
	return slices.Index(relevance, state)
}
