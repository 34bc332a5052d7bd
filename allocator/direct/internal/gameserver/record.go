package gameserver

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"
)

// The bounds of a Record.
const (
	// spareEntries is how many allocations are listed beyond the rooms and seats that are taken.
	spareEntries   = 16
	maxRecordBytes = 64 << 10
	maxAttempts    = 4
)

// Record lists the allocations that we have made of a server since it was last
// Ready. Each is entered by the write that makes it, so any replica can tell
// whether a write was stored, and what it took.
//
// It stays on users' servers across upgrades, so later releases must read it.
type Record struct {
	// LastAllocated is the time that we last wrote in Agones' annotation.
	LastAllocated string `json:"lastAllocated"`
	// StateManager is the field manager that had made the server Allocated.
	StateManager string `json:"stateManager,omitempty"`
	// Trimmed means that entries with an attempt were dropped to keep the bounds.
	Trimmed bool `json:"trimmed,omitempty"`
	// Entries are oldest first.
	Entries []Entry `json:"entries"`
}

// Entry is one allocation.
type Entry struct {
	// ID is chosen by the replica that writes the entry.
	ID string `json:"id"`
	// Attempts are the router's attempt that allocated, and then the latest that found it by its key.
	Attempts []string `json:"attempts,omitempty"`
	Key      string   `json:"key,omitempty"`
	KeyID    string   `json:"keyId,omitempty"`
	// Whole means that it took a Ready server for itself, and that we have given nobody else a part of it.
	Whole bool `json:"whole,omitempty"`
	// Unsure means that its Shares may not be what it holds.
	Unsure   bool    `json:"unsure,omitempty"`
	Released bool    `json:"released,omitempty"`
	Shares   []Share `json:"shares,omitempty"`
}

// Share is what an allocation added to one counter, or to one list.
type Share struct {
	Name   string   `json:"name"`
	Count  int64    `json:"count,omitempty"`
	Values []string `json:"values,omitempty"`
}

// decodeRecord takes a record that cannot be read for one that has lost its entries.
func decodeRecord(text string) *Record {
	record := new(Record)
	if err := json.Unmarshal([]byte(text), record); err != nil {
		return &Record{Trimmed: true}
	}
	return record
}

func (r *Record) encode() string {
	encoded, _ := json.Marshal(r) // strings and integers cannot fail
	return string(encoded)
}

func (r *Record) equal(other *Record) bool { return reflect.DeepEqual(r, other) }

// ByID matches the entry with the id.
func ByID(id string) func(Entry) bool { return func(e Entry) bool { return e.ID == id } }

// ByAttempt matches the entry that the attempt made or found.
func ByAttempt(id string) func(Entry) bool {
	return func(e Entry) bool { return slices.Contains(e.Attempts, id) }
}

// Find returns the newest entry that matches, or nil. r may be nil.
func (r *Record) Find(matches func(Entry) bool) *Entry {
	if r == nil {
		return nil
	}
	for i, entry := range slices.Backward(r.Entries) {
		if matches(entry) {
			return &r.Entries[i]
		}
	}
	return nil
}

func (r *Record) clone() *Record {
	clone := *r
	clone.Entries = slices.Clone(r.Entries)
	return &clone
}

// ForgetEarlierMatches removes what routers wrote on a clone for matches that are over.
func (s *Server) ForgetEarlierMatches() {
	if s.LabelsOutlived {
		isOwn := func(name, _ string) bool { return IsOwn(name) }
		maps.DeleteFunc(s.Labels, isOwn)
		maps.DeleteFunc(s.Annotations, isOwn)
		s.LabelsOutlived = false
	}
}

// Allocate makes a clone Allocated, and enters that in its record. before is the server without the allocation's actions.
func (s *Server) Allocate(entry Entry, before *Server) {
	if s.State != Allocated {
		s.State = Allocated
		s.stateManager = FieldManager
	}
	now := time.Now().Format(time.RFC3339Nano)
	record := &Record{LastAllocated: now, StateManager: s.stateManager}
	if before.Record != nil && !before.RecordOutlived {
		record.Trimmed = before.Record.Trimmed
		for _, earlier := range before.Record.Entries {
			earlier.Whole = false
			earlier.Unsure = earlier.Unsure || before.mayHaveBeenReused()
			earlier.Shares = before.stillHeld(earlier.Shares)
			record.Entries = append(record.Entries, earlier)
		}
	}
	entry.Shares = s.gainsOver(before)
	record.Entries = append(record.Entries, entry)
	record.trim(s.taken() + spareEntries)

	s.Annotations[LastAllocated] = now
	s.Record = record
	s.RecordOutlived = false
}

// AddAttempt notes on a clone that another attempt has found the allocation of its key.
func (s *Server) AddAttempt(key, attempt string) {
	ofKey := func(e Entry) bool { return e.Key == key && !e.Released }
	if s.RecordOutlived || s.Record.Find(ofKey) == nil || s.Record.Find(ByAttempt(attempt)) != nil {
		return
	}
	s.Record = s.Record.clone()
	entry := s.Record.Find(ofKey)
	entry.Attempts = append(slices.Clone(entry.Attempts), attempt)
	if len(entry.Attempts) > maxAttempts {
		entry.Attempts = slices.Delete(entry.Attempts, 1, 2)
	}
}

// allocatedByAnother reports whether the last allocation is not the last in the record.
func (s *Server) allocatedByAnother() bool {
	return s.Annotations[LastAllocated] != s.Record.LastAllocated
}

// mayHaveBeenReused reports whether another allocator may have taken the server
// from Ready since the record was written. While the state is ours, none has.
func (s *Server) mayHaveBeenReused() bool {
	return s.allocatedByAnother() && s.stateManager != FieldManager
}

func (s *Server) gainsOver(before *Server) (shares []Share) {
	for _, name := range slices.Sorted(maps.Keys(s.Counters)) {
		if added := s.Counters[name].Count - before.Counters[name].Count; added > 0 {
			shares = append(shares, Share{Name: name, Count: added})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Lists)) {
		if added := Without(s.Lists[name].Values, before.Lists[name].Values); len(added) > 0 {
			shares = append(shares, Share{Name: name, Values: added})
		}
	}
	return shares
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

// trim drops old entries until the record is within its bounds, first those that hold nothing.
func (r *Record) trim(maxEntries int) {
	if newest := &r.Entries[len(r.Entries)-1]; newest.size() > maxRecordBytes/2 {
		newest.Shares = nil
		newest.Unsure = true
	}
	size := 0
	for _, entry := range r.Entries {
		size += entry.size()
	}
	holdsNothing := func(e Entry) bool { return len(e.Shares) == 0 }
	for len(r.Entries) > maxEntries || size > maxRecordBytes {
		// The latest few stay, since their writes may yet be read back.
		i := max(0, slices.IndexFunc(r.Entries[:max(0, len(r.Entries)-spareEntries)], holdsNothing))
		size -= r.Entries[i].size()
		r.Trimmed = r.Trimmed || len(r.Entries[i].Attempts) > 0 && !r.Entries[i].Released
		r.Entries = slices.Delete(r.Entries, i, i+1)
	}
}

// size is about the length of the entry's JSON.
func (e Entry) size() int {
	size := 64 + len(e.ID) + len(e.Key) + len(e.KeyID)
	for _, attempt := range e.Attempts {
		size += len(attempt) + len(`"",`)
	}
	for _, share := range e.Shares {
		size += 32 + len(share.Name)
		for _, value := range share.Values {
			size += len(value) + len(`"",`)
		}
	}
	return size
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
