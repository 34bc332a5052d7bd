package gameserver

import (
	"encoding/json"
	"reflect"
	"slices"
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
	// Partial means that the server has had allocations or attempts that are not listed.
	Partial bool `json:"partial,omitempty"`
	// Entries are oldest first.
	Entries []Entry `json:"entries"`
}

// Entry is one allocation.
type Entry struct {
	// ID is chosen by the replica that writes the entry.
	ID string `json:"id"`
	// Scope is a hash of whose it is, if the caller had a name.
	Scope string `json:"scope,omitempty"`
	// Attempts are the router's attempt that allocated, and then the latest that found it by its key.
	Attempts []string `json:"attempts,omitempty"`
	Key      string   `json:"key,omitempty"`
	KeyID    string   `json:"keyId,omitempty"`
	// Whole means that its request could only take a Ready server.
	Whole  bool    `json:"whole,omitempty"`
	Shares []Share `json:"shares,omitempty"`
	// Kept means that a caller may have it, whatever became of its first attempt.
	Kept bool `json:"kept,omitempty"`
	// Unsure means that it may have ended unseen, or that its Shares were too large to list.
	Unsure   bool `json:"unsure,omitempty"`
	Released bool `json:"released,omitempty"`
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
		return &Record{Partial: true}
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

// HeldBy matches an entry that has not been released, by its key or by one of its attempts.
func HeldBy(id string) func(Entry) bool {
	return func(e Entry) bool { return id != "" && !e.Released && e.isNamed(id) }
}

func (e Entry) isNamed(id string) bool {
	return id == e.Key || id == e.KeyID || slices.Contains(e.Attempts, id)
}

// label makes a server's labels name this allocation.
func (e Entry) label(labels map[string]string) {
	wanted := map[string]string{KeyLabel: e.Key, KeyIDLabel: e.KeyID, AttemptLabel: ""}
	if slices.Contains(e.Attempts, AttemptIn(labels)) {
		wanted[AttemptLabel] = labels[AttemptLabel] // which may say that it is kept
	} else if len(e.Attempts) > 0 {
		wanted[AttemptLabel] = e.Attempts[0]
	}
	if labels[orphanLabel] != "" { // a mark has emptied the key on purpose
		delete(wanted, KeyLabel)
	}
	for name, value := range wanted {
		if labels[name] != value {
			labels[name] = value
		}
	}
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

// trim drops old entries until the record is within its bounds, first those that hold nothing.
func (r *Record) trim(maxEntries int) {
	if newest := &r.Entries[len(r.Entries)-1]; newest.size() > maxRecordBytes/2 {
		newest.Shares = nil
		newest.Unsure = !newest.Whole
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
		r.Partial = true
		r.Entries = slices.Delete(r.Entries, i, i+1)
	}
}

// size is about the length of the entry's JSON.
func (e Entry) size() int {
	size := 96 + len(e.Key) + len(e.KeyID)
	for _, attempt := range e.Attempts {
		size += len(attempt) + len(`"",`)
	}
	for _, share := range e.Shares {
		size += 24 + len(share.Name)
		for _, value := range share.Values {
			size += len(value) + len(`"",`)
		}
	}
	return size
}
