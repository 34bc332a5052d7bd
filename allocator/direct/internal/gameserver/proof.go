package gameserver

import (
	"slices"
	"strings"
)

// The methods here say what a server's record proves, given that others write to the server too.

func (s *Server) hasCurrentRecord() bool { return s.Record != nil && !s.RecordOutlived }

// Find returns the newest entry that matches, or nil. It is nil too if the server has left Allocated since.
func (s *Server) Find(matches func(Entry) bool) *Entry {
	if !s.hasCurrentRecord() {
		return nil
	}
	return s.Record.Find(matches)
}

// allocatedByAnother reports whether the last allocation is not the last in the record.
func (s *Server) allocatedByAnother() bool {
	return s.Annotations[LastAllocated] != s.Record.LastAllocated
}

// IsFullyRecorded reports whether the record lists every allocation since the server was last Ready.
func (s *Server) IsFullyRecorded() bool {
	return s.hasCurrentRecord() && !s.Record.Partial && !s.allocatedByAnother()
}

// HasOneAllocation reports whether nobody but the record's one entry has had the server since it was Ready.
func (s *Server) HasOneAllocation() bool {
	// Partial does not matter: it can mean repeats of that entry, and trimming leaves more than one.
	return s.hasCurrentRecord() && len(s.Record.Entries) == 1 && !s.allocatedByAnother()
}

// IsUnsure reports whether the entry may have ended unseen, because another
// allocator may have taken the server from Ready. While the state is ours, none has.
func (s *Server) IsUnsure(e *Entry) bool {
	return e.Unsure || s.allocatedByAnother() && s.stateManager != FieldManager
}

// IsKept reports whether a caller may have the entry's allocation. A key that Agones'
// allocator looked up leaves no other trace, and nor does a seat that it was asked for again.
func (s *Server) IsKept(e *Entry) bool {
	attempt, kept := strings.CutSuffix(s.Labels[AttemptLabel], keptSuffix)
	hasSeats := slices.ContainsFunc(e.Shares, func(share Share) bool { return len(share.Values) > 0 })
	return e.Kept || kept && slices.Contains(e.Attempts, attempt) || (e.Key != "" || hasSeats) && s.allocatedByAnother()
}

// HasOwnLabel reports whether a label of routers has the id of that attempt or key.
func (s *Server) HasOwnLabel(id string) bool {
	for name, value := range s.Labels {
		if IsOwn(name) && WithoutKept(value) == id {
			return true
		}
	}
	return false
}
