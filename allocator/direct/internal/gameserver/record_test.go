package gameserver

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// storedRecord is on users' servers, so it must never change. Add to it.
const storedRecord = `{"lastAllocated":"2027-01-02T03:04:05Z","stateManager":"allocrouter","partial":true,"entries":[` +
	`{"id":"e1","scope":"s","attempts":["a1","a2"],"key":"k","keyId":"i","whole":true,` +
	`"shares":[{"name":"rooms","count":2},{"name":"players","values":["ann"]}],"kept":true,"unsure":true},{"id":"e2","released":true}]}`

func TestTheStoredFormOfARecord(t *testing.T) {
	want := &Record{LastAllocated: "2027-01-02T03:04:05Z", StateManager: FieldManager, Partial: true, Entries: []Entry{
		{
			ID: "e1", Scope: "s", Attempts: []string{"a1", "a2"}, Key: "k", KeyID: "i", Whole: true, Kept: true, Unsure: true,
			Shares: []Share{{Name: "rooms", Count: 2}, {Name: "players", Values: []string{"ann"}}},
		},
		{ID: "e2", Released: true},
	}}
	if got := decodeRecord(storedRecord); !reflect.DeepEqual(got, want) || want.encode() != storedRecord {
		t.Errorf("read %+v and wrote %s", got, want.encode())
	}
	if got := decodeRecord("edited by hand"); !got.Partial {
		t.Errorf("a broken record reads as %+v, which vouches for the server", got)
	}
}

// Anyone who may edit a server can edit its record.
func FuzzRecordOnAServer(f *testing.F) {
	for _, seed := range []string{storedRecord, "edited by hand", "null", `{"entries":[{},{"shares":[{"count":-1}]}]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		record := decodeRecord(text)
		record.Find(HeldBy("a1"))
		record.Entries = append(record.Entries, Entry{ID: "new"}) // as an allocation does
		record.trim(spareEntries)
		written := record.encode()
		if again := decodeRecord(written).encode(); again != written {
			t.Errorf("%s reads back as %s", written, again)
		}
	})
}

// allocate adds values to a list, and returns the server as it would be read back.
func allocate(t *testing.T, s *Server, id string, values ...string) *Server {
	t.Helper()
	next := s.Clone()
	next.Lists["players"] = List{Values: append(Without(s.Lists["players"].Values, nil), values...), Capacity: 1000}
	next.Allocate(Entry{ID: id, Attempts: []string{id}, Key: strings.Repeat("k", 32), KeyID: strings.Repeat("i", 32)}, s, nil)
	var patch mergePatch
	if err := json.Unmarshal(Patch(s, next), &patch); err != nil {
		t.Fatal(err)
	}
	text := *patch.Metadata.Annotations[RecordAnnotation]
	if len(text) > maxRecordBytes*11/10 {
		t.Fatalf("the record has %d bytes", len(text))
	}
	next.Record = decodeRecord(text)
	return next
}

func TestARecordIsBoundedAndKeepsWhatIsHeld(t *testing.T) {
	s := allocate(t, &Server{State: Ready, Lists: map[string]List{}}, "long", "ann")
	for i := range 100 {
		s = allocate(t, s, fmt.Sprint(i), fmt.Sprint(i))
		s.Lists["players"] = List{Values: []string{"ann"}} // the game takes the player off the list
	}
	if len(s.Record.Entries) > 2+spareEntries || s.Find(ByID("long")) == nil || s.IsFullyRecorded() {
		t.Errorf("the record is %+v", s.Record)
	}
	for i := range 500 {
		s = allocate(t, s, fmt.Sprint("held", i), fmt.Sprint(i))
	}
	s = allocate(t, s, "huge", strings.Repeat("x", maxRecordBytes))
	if huge := s.Find(ByID("huge")); huge == nil || !huge.Unsure {
		t.Errorf("an allocation too large to list is %+v", huge)
	}
}
