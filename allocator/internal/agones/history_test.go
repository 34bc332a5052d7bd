package agones

import (
	"maps"
	"slices"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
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
	tag.write(labels, true)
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

func TestOneTrailLabelGuardsAMatchOnceAgonesIsBack(t *testing.T) {
	first := NewTag(keyA, false)
	given := History{labels: map[string]string{}}
	first.write(given.labels, false)

	repeat := NewTag(keyA, false)
	repeat.Trail = first.Trail // the worst that another router could choose
	repeated := History{labels: maps.Clone(given.labels)}
	repeat.write(repeated.labels, true)
	if state := repeated.stateOf(repeat); state != backend.Kept {
		t.Errorf("a lost repeat would mark the running match: its state is %d", state)
	}
	finds := func(selector *allocationpb.GameServerSelector) bool {
		for name, value := range selector.GetMatchLabels() {
			if repeated.labels[name] != value {
				return false
			}
		}
		return true
	}
	if !slices.ContainsFunc(first.selectors(), finds) || !slices.ContainsFunc(first.unmarkedSelectors(), finds) {
		t.Errorf("the first attempt is lost among %v", repeated.labels)
	}

	room := History{labels: map[string]string{}}
	NewTag(keyA, true).write(room.labels, false)
	if given.IsShared() || !room.IsShared() {
		t.Error("only the room is shared")
	}
}
