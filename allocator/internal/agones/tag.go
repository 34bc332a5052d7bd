package agones

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// keyPrefixLength is how much of its key's label a keyed attempt's id starts with.
	keyPrefixLength = 12
	// keptSuffix follows the id in the attempt label of a server that was put out of a mark's reach.
	keptSuffix = "-kept"
)

// trailTurn walks the trail's first row, so that recent attempts from one process never collide.
var trailTurn atomic.Uint32

// Tag is the labels of one attempt. The zero value writes none.
type Tag struct {
	ID  string
	Key Key
	// Shared is set if its server may host other matches too.
	Shared bool
	// Returnable is set if it is shared, and its router knew that our allocator may serve it. Any
	// router's search may then give its room back, so no caller gets that room before it is kept.
	Returnable bool
	// Trail chooses the names of its trail labels, if it is keyed or shared.
	Trail [slotRows]byte
}

// NewTag returns a Tag with a fresh id.
func NewTag(key Key, shared bool) Tag {
	var random [10]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint16(random[8:], uint16(rand.Uint32()))
	return newTag(key, shared, random, byte(trailTurn.Add(1)))
}

func newTag(key Key, shared bool, random [10]byte, turn byte) Tag {
	t := Tag{ID: hex.EncodeToString(random[:]), Key: key, Shared: shared}
	t.Trail = [slotRows]byte{turn, random[1], random[2], random[3]}
	if key.IsSet() {
		t.ID = key.Label[:keyPrefixLength] + "-" + t.ID
	}
	return t
}

// IsSet reports whether the attempt is labelled.
func (t Tag) IsSet() bool { return t.ID != "" }

func (t Tag) hasTrail() bool { return t.Key.IsSet() || t.Shared }

// mayTravelLight reports whether one trail label will do for our own allocator; see [lightTrail].
func (t Tag) mayTravelLight() bool { return t.Key.IsSet() && !t.Shared }

// trailNames returns the labels that may have its trail, whichever allocator it went to.
func (t Tag) trailNames() []string {
	slots := trailSlots.pick(t.Trail)
	if t.mayTravelLight() {
		return append(slots[:], lightTrail(t.ID))
	}
	return slots[:]
}

func (t Tag) write(labels map[string]string, mayReachAgones bool) {
	labels[attemptLabel] = t.ID
	switch {
	case t.mayTravelLight() && !mayReachAgones:
		labels[lightTrail(t.ID)] = t.ID
	case t.hasTrail():
		for _, name := range trailSlots.pick(t.Trail) {
			labels[name] = t.ID
		}
	}
	if t.Shared { // it may be given an orphan, which must not be reaped afterwards
		labels[orphanLabel] = ""
	}
	if t.Key.IsSet() {
		labels[keyLabel] = t.Key.Label
		labels[keyIDLabel] = hex.EncodeToString(t.Key.ID[:])
	}
	if t.Key.IsSet() && t.Shared {
		for _, name := range t.Key.ID.slots() {
			labels[name] = t.Key.Label
		}
	}
}

// sign makes the reply to a lookup name t's match. Agones shows the labels of whichever
// attempt came last, and a release goes by the reply: it would give back that one's room.
func (t Tag) sign(reply *allocationpb.AllocationResponse) {
	history := HistoryOf(reply)
	if history.Attempt() == "" || matchOf(history.Attempt()) == matchOf(t.ID) {
		return
	}
	id := t.ID
	if trail := history.trail(); !slices.Contains(trail, id) { // the lookup was for t's key
		if i := slices.IndexFunc(trail, func(other string) bool { return matchOf(other) == matchOf(id) }); i >= 0 {
			id = trail[i]
		}
	}
	history.labels[attemptLabel] = id
	if !t.Shared { // so that the backfills in its trail count
		history.labels[attemptLabel] += keptSuffix
	}
	history.labels[keyLabel] = t.Key.Label
	history.labels[keyIDLabel] = ""
	if t.Key.IsSet() {
		history.labels[keyIDLabel] = hex.EncodeToString(t.Key.ID[:])
	}
}

type selectors = []*allocationpb.GameServerSelector

// selectors find the attempt's server, even if it has been allocated again since.
func (t Tag) selectors() selectors {
	if !t.hasTrail() {
		return t.latestSelectors()
	}
	return allocatedWith(t.ID, t.trailNames(), t.latestSelectors()...)
}

// latestSelectors find the attempt's server only if no other attempt has reached it since.
func (t Tag) latestSelectors() selectors { return allocatedWith(t.ID, []string{attemptLabel}) }

// keptSelectors are selectors that also find the server after [Site.Keep].
func (t Tag) keptSelectors() selectors {
	if t.hasTrail() {
		return t.selectors()
	}
	return allocatedWith(t.ID+keptSuffix, []string{attemptLabel}, t.latestSelectors()...)
}

// unmarkedSelectors find the attempt's server unless it is marked, as far as labels can say so.
func (t Tag) unmarkedSelectors() (found selectors) {
	for _, id := range []string{t.ID, t.ID + keptSuffix} {
		wanted := map[string]string{attemptLabel: id}
		if t.Key.IsSet() { // which a mark has emptied
			wanted[keyLabel] = t.Key.Label
		}
		found = append(found, allocated(wanted))
	}
	if t.Key.IsSet() { // a repeat of the key through another router may have reached it since
		for _, name := range t.trailNames() {
			found = append(found, allocated(map[string]string{name: t.ID, keyLabel: t.Key.Label}))
		}
	}
	return found
}

// keySelectors find the server of any attempt with the same key.
func (t Tag) keySelectors() selectors {
	latest := allocatedWith(t.Key.Label, []string{keyLabel})
	if !t.Shared {
		return latest
	}
	slots := t.Key.ID.slots()
	return allocatedWith(t.Key.Label, slots[:], latest...)
}

// allocatedWith appends, for each of the names, a selector for an Allocated server whose label of that name has value.
func allocatedWith(value string, names []string, found ...*allocationpb.GameServerSelector) selectors {
	for _, name := range names {
		found = append(found, allocated(map[string]string{name: value}))
	}
	return found
}

func allocated(labels map[string]string) *allocationpb.GameServerSelector {
	return &allocationpb.GameServerSelector{GameServerState: allocationpb.GameServerSelector_ALLOCATED, MatchLabels: labels}
}
