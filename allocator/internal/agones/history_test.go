package agones

import (
	"maps"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

var (
	keyA = Key{ID: KeyID{1}, Label: "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}
	keyB = Key{ID: KeyID{2, 8: 1, 9: 1, 10: 1, 11: 1}, Label: "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"}
)

// after returns the history once a new attempt has reached the server. Trails do not collide.
func (h History) after(key Key, shared bool) (History, Tag) {
	tag := NewTag(key, shared)
	turn := tag.Trail[0]
	tag.Trail = [slotRows]byte{turn, turn, turn, turn}
	labels := map[string]string{}
	maps.Copy(labels, h.labels)
	tag.write(labels)
	return History{labels: labels}, tag
}

func (h History) with(name, value string) History {
	labels := maps.Clone(h.labels)
	labels[name] = value
	return History{labels: labels}
}

func first(h History, _ Tag) History { return h }

func TestOnlyAnAttemptThatNobodyElseReachedMayBeMarked(t *testing.T) {
	plain, plainTag := History{}.after(Key{}, false)
	keyed, keyedTag := History{}.after(keyA, false)
	repeated, repeatTag := keyed.after(keyA, false)
	room, roomTag := History{}.after(Key{}, true)
	for name, row := range map[string]struct {
		history History
		tag     Tag
		want    backend.State
	}{
		"nobody has it":                        {plain, plainTag, backend.Running},
		"nobody has it, with a key":            {keyed, keyedTag, backend.Running},
		"it is shared":                         {room, roomTag, backend.Shared},
		"a router has kept it":                 {plain.with(attemptLabel, plainTag.ID+keptSuffix), plainTag, backend.Kept},
		"a later attempt took it over":         {repeated, keyedTag, backend.Ended},
		"it landed on its key's running match": {repeated, repeatTag, backend.Kept},
		"the reply has no labels":              {History{}, plainTag, backend.Kept},
	} {
		if got := row.history.stateOf(row.tag); got != row.want {
			t.Errorf("%s: got state %d, want %d", name, got, row.want)
		}
	}
}

func TestOnlyThisMatchsHistoryCounts(t *testing.T) {
	onceShared := first(first(History{}.after(keyB, true)).after(Key{}, true))
	given := first(onceShared.after(keyA, false))
	if given.IsShared() || !onceShared.IsShared() || !first(given.after(keyA, false)).IsShared() {
		t.Error("an earlier backfill must count only for a reply that found the server again")
	}
	for name, row := range map[string]struct {
		now  History
		want backend.State
	}{
		"unchanged":            {given, backend.Running},
		"repeated by its key":  {first(given.after(keyA, false)), backend.Running},
		"backfilled":           {first(given.after(Key{}, true)), backend.Shared},
		"backfilled, repeated": {first(first(given.after(keyB, true)).after(keyA, false)), backend.Shared},
		"marked":               {given.with(orphanLabel, "true"), backend.Released},
		"given to another":     {first(given.after(Key{}, false)), backend.Ended},
	} {
		if got := row.now.stateSince(given); got != row.want {
			t.Errorf("%s: got state %d, want %d", name, got, row.want)
		}
	}
}

func TestAReplyNamesOnlyItsOwnKey(t *testing.T) {
	keyed := first(History{}.after(keyA, true))
	if id, ok := keyed.KeyID(); !ok || id != keyA.ID {
		t.Errorf("got %x, %t", id, ok)
	}
	if _, ok := first(keyed.after(Key{}, true)).KeyID(); ok {
		t.Error("a room without a key names the key of the room before it")
	}
}
