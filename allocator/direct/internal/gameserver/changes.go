package gameserver

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// The methods here change a server and its record together. They are for a [Server.Clone].

// ForgetEarlierMatches removes what routers wrote for matches that are over.
func (s *Server) ForgetEarlierMatches() {
	if s.LabelsOutlived {
		isOwn := func(name, _ string) bool { return IsOwn(name) }
		maps.DeleteFunc(s.Labels, isOwn)
		maps.DeleteFunc(s.Annotations, isOwn)
		s.LabelsOutlived = false
	}
}

// Allocate makes the server Allocated, and enters that in its record. before is the server without the allocation's actions,
// and asked has the values that those add, by list.
func (s *Server) Allocate(entry Entry, before *Server, asked map[string][]string) {
	if s.State != Allocated {
		s.State = Allocated
		s.stateManager = FieldManager
	}
	now := time.Now().Format(time.RFC3339Nano)
	record := &Record{LastAllocated: now, StateManager: s.stateManager, Partial: before.State == Allocated && !before.IsFullyRecorded()}
	if before.hasCurrentRecord() {
		for _, earlier := range before.Record.Entries {
			earlier.Kept = before.IsKept(&earlier)
			earlier.Unsure = before.IsUnsure(&earlier)
			earlier.Shares = before.stillHeld(earlier.Shares)
			record.Entries = append(record.Entries, earlier)
		}
	}
	entry.Shares = s.gainsOver(before, asked)
	record.Entries = append(record.Entries, entry)
	record.trim(s.taken() + spareEntries)

	s.Annotations[LastAllocated] = now
	s.Record = record
	s.RecordOutlived = false
}

// edit returns an entry that may be changed.
func (s *Server) edit(entry *Entry) *Entry {
	record := *s.Record
	record.Entries = slices.Clone(record.Entries)
	s.Record = &record
	return record.Find(ByID(entry.ID))
}

// Keep notes that a caller may have the allocation.
func (s *Server) Keep(entry *Entry) { s.edit(entry).Kept = true }

// NoteAttemptLabel enters what a lookup means by the attempt label that it has
// set: that it keeps the allocation, or that a repeat of its key has found it.
func (s *Server) NoteAttemptLabel(found *Entry) {
	attempt := AttemptIn(s.Labels)
	isRepeat := attempt != "" && !slices.Contains(found.Attempts, attempt)
	if !isRepeat && !strings.HasSuffix(s.Labels[AttemptLabel], keptSuffix) {
		return
	}
	entry := s.edit(found)
	entry.Kept = true
	if isRepeat {
		entry.Attempts = append(slices.Clone(entry.Attempts), attempt)
	}
	if len(entry.Attempts) > maxAttempts {
		entry.Attempts = slices.Delete(entry.Attempts, 1, 2)
		s.Record.Partial = true
	}
}

// ShutDown gives back an allocation that has had the server to itself.
func (s *Server) ShutDown(entry *Entry) {
	s.State = Shutdown
	s.release(entry)
}

// Free gives back the rooms and seats that an allocation added, but for the seats that another holds too.
func (s *Server) Free(entry *Entry) {
	for _, share := range s.stillHeld(entry.Shares) {
		if counter := s.Counters[share.Name]; share.Count > 0 {
			counter.Count -= share.Count
			s.Counters[share.Name] = counter
		}
		if list := s.Lists[share.Name]; len(share.Values) > 0 {
			list.Values = Without(list.Values, Without(share.Values, s.valuesHeld(share.Name, entry.ID)))
			s.Lists[share.Name] = list
		}
	}
	s.release(entry)
}

// release leaves the entry as a tombstone, and removes the labels that lead to it alone.
func (s *Server) release(entry *Entry) {
	tombstone := s.edit(entry)
	tombstone.Released = true
	tombstone.Shares = nil
	maps.DeleteFunc(s.Labels, func(name, value string) bool {
		id := WithoutKept(value)
		return IsOwn(name) && id != "" && entry.isNamed(id) && s.Record.Find(HeldBy(id)) == nil
	})
}

// gainsOver also has the values that were asked for and that another allocation holds. They then hold them together.
func (s *Server) gainsOver(before *Server, asked map[string][]string) (shares []Share) {
	for _, name := range slices.Sorted(maps.Keys(s.Counters)) {
		if added := s.Counters[name].Count - before.Counters[name].Count; added > 0 {
			shares = append(shares, Share{Name: name, Count: added})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Lists)) {
		heldTogether := Without(asked[name], Without(asked[name], before.valuesHeld(name, "")))
		if added := Without(s.Lists[name].Values, Without(before.Lists[name].Values, heldTogether)); len(added) > 0 {
			shares = append(shares, Share{Name: name, Values: added})
		}
	}
	return shares
}

// valuesHeld returns the values of a list that the record's entries hold, but for the entry with that id.
func (s *Server) valuesHeld(list, exceptID string) (values []string) {
	if !s.hasCurrentRecord() {
		return nil
	}
	for _, entry := range s.Record.Entries {
		for _, share := range entry.Shares {
			if entry.ID != exceptID && share.Name == list {
				values = append(values, share.Values...)
			}
		}
	}
	return values
}

// stillHeld cuts shares to what the server has. The game has given back the
// rest, and a later allocation that adds the same value owns it.
func (s *Server) stillHeld(shares []Share) (held []Share) {
	for _, share := range shares {
		share.Count = min(share.Count, s.Counters[share.Name].Count)
		isGone := func(value string) bool { return !slices.Contains(s.Lists[share.Name].Values, value) }
		if slices.ContainsFunc(share.Values, isGone) {
			share.Values = slices.DeleteFunc(slices.Clone(share.Values), isGone)
		}
		if share.Count > 0 || len(share.Values) > 0 {
			held = append(held, share)
		}
	}
	return held
}

// taken returns how many allocations the server's counters and lists could account for.
func (s *Server) taken() (n int) {
	for _, counter := range s.Counters {
		n += int(min(counter.Count, maxRecordBytes))
	}
	for _, list := range s.Lists {
		n += len(list.Values)
	}
	return n
}

// Without returns a new list of the values that are not unwanted, each once.
func Without(values, unwanted []string) []string {
	skip := make(map[string]bool, len(unwanted))
	for _, value := range unwanted {
		skip[value] = true
	}
	kept := []string{}
	for _, value := range values {
		if !skip[value] {
			kept = append(kept, value)
			skip[value] = true
		}
	}
	return kept
}
