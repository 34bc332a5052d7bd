package labels

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// keyPrefixLength is how much of its key's label a keyed attempt's id starts with.
	keyPrefixLength = 12
	// keptSuffix follows the id in the attempt label of a server that was put out of a search's reach.
	keptSuffix = "-kept"
)

// trailTurn walks the trail's first row, so that recent attempts from one process never collide.
var trailTurn atomic.Uint32

// Attempt is the labels of one attempt. The zero value writes none.
type Attempt struct {
	ID  string
	Key Key
	// Shared is set if its server may host other matches too.
	Shared bool
	// Trail chooses the names of its trail labels, if it is keyed or shared.
	Trail [slotRows]byte
}

// NewAttempt returns an Attempt with a fresh id.
func NewAttempt(key Key, shared bool) Attempt {
	var random [10]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint16(random[8:], uint16(rand.Uint32()))
	return newAttempt(key, shared, random, byte(trailTurn.Add(1)))
}

func newAttempt(key Key, shared bool, random [10]byte, turn byte) Attempt {
	a := Attempt{ID: hex.EncodeToString(random[:]), Key: key, Shared: shared}
	a.Trail = [slotRows]byte{turn, random[1], random[2], random[3]}
	if key.IsSet() {
		a.ID = key.Label[:keyPrefixLength] + "-" + a.ID
	}
	return a
}

func (a Attempt) hasTrail() bool { return a.Key.IsSet() || a.Shared }

func (a Attempt) write(labels map[string]string) {
	labels[AttemptLabel] = a.ID
	if a.hasTrail() {
		for _, name := range trailSlots.pick(a.Trail) {
			labels[name] = a.ID
		}
	}
	if a.Shared { // it may be given an orphan, which must not be reaped afterwards
		labels[OrphanLabel] = ""
	}
	if a.Key.IsSet() {
		labels[KeyLabel] = a.Key.Label
	}
	if a.Key.IsSet() && !a.Shared {
		labels[keyIDLabel] = hex.EncodeToString(a.Key.ID[:])
	}
	if a.Key.IsSet() && a.Shared {
		for _, name := range a.Key.ID.slots() {
			labels[name] = a.Key.Label
		}
	}
}

// Selectors find the attempt's server, even if it has been allocated again since.
func (a Attempt) Selectors() []*allocationpb.GameServerSelector {
	if !a.hasTrail() {
		return a.LatestSelectors()
	}
	trail := trailSlots.pick(a.Trail)
	return allocatedWith(a.ID, trail[:], a.LatestSelectors()...)
}

// LatestSelectors find the attempt's server only if no other attempt has reached it since.
func (a Attempt) LatestSelectors() []*allocationpb.GameServerSelector {
	return allocatedWith(a.ID, []string{AttemptLabel})
}

// KeptSelectors are Selectors that also find the server after Keep.
func (a Attempt) KeptSelectors() []*allocationpb.GameServerSelector {
	if a.hasTrail() {
		return a.Selectors()
	}
	return allocatedWith(a.ID+keptSuffix, []string{AttemptLabel}, a.LatestSelectors()...)
}

// Keep returns the lookup that puts the attempt's server out of a mark's reach. It can be repeated.
func (a Attempt) Keep() (selectors []*allocationpb.GameServerSelector, set map[string]string) {
	if a.Shared { // it is never marked for this attempt
		return a.Selectors(), Unmark()
	}
	for _, id := range []string{a.ID, a.ID + keptSuffix} {
		wanted := map[string]string{AttemptLabel: id}
		if a.Key.IsSet() { // which a mark has emptied
			wanted[KeyLabel] = a.Key.Label
		}
		selectors = append(selectors, allocated(wanted))
	}
	if a.Key.IsSet() { // a repeat of the key through another router may have reached it since
		for _, name := range trailSlots.pick(a.Trail) {
			selectors = append(selectors, allocated(map[string]string{name: a.ID, KeyLabel: a.Key.Label}))
		}
	}
	return selectors, map[string]string{AttemptLabel: a.ID + keptSuffix}
}

// WasKept reports whether Keep has reached the server, so that a caller may have it.
func (a Attempt) WasKept(labels Server) bool { return labels[AttemptLabel] == a.ID+keptSuffix }

// KeySelectors find the server of any attempt with the same key.
func (a Attempt) KeySelectors() []*allocationpb.GameServerSelector {
	latest := allocatedWith(a.Key.Label, []string{KeyLabel})
	if !a.Shared {
		return latest
	}
	slots := a.Key.ID.slots()
	return allocatedWith(a.Key.Label, slots[:], latest...)
}

// allocatedWith appends, for each of the names, a selector for an Allocated server whose label of that name has value.
func allocatedWith(value string, names []string, selectors ...*allocationpb.GameServerSelector) []*allocationpb.GameServerSelector {
	for _, name := range names {
		selectors = append(selectors, allocated(map[string]string{name: value}))
	}
	return selectors
}

func allocated(labels map[string]string) *allocationpb.GameServerSelector {
	return &allocationpb.GameServerSelector{GameServerState: allocationpb.GameServerSelector_ALLOCATED, MatchLabels: labels}
}

// WasTakenOver reports whether a server's labels show that a later attempt has allocated it.
func (a Attempt) WasTakenOver(labels Server) bool {
	latest := labels[AttemptLabel]
	return latest != "" && latest != a.ID
}

// IsOnlyAttemptOn reports whether a server's labels show that no other attempt
// with this key has reached it. If one has, its caller may be playing there.
func (a Attempt) IsOnlyAttemptOn(labels Server) bool {
	for name, id := range labels {
		if strings.HasPrefix(name, trailPrefix) && id != a.ID && strings.HasPrefix(id, a.Key.Label[:keyPrefixLength]) {
			return false
		}
	}
	return labels[AttemptLabel] == a.ID
}

// StaleLabelFix returns the labels that rid the attempt's server of those from
// its last match, or nil if it has none. A server that goes back to Ready keeps
// its labels: an old key would send a stranger to the new match, and an old
// mark would get it reaped.
func (a Attempt) StaleLabelFix(labels Server) map[string]string {
	hasOldKey := labels[KeyLabel] != "" && !a.Key.IsSet()
	switch {
	case a.Shared: // its request has emptied the mark, and other keys belong there
		return nil
	case labels.IsMarked():
		return map[string]string{OrphanLabel: "", KeyLabel: a.Key.Label}
	case hasOldKey:
		return map[string]string{KeyLabel: ""}
	default:
		return nil
	}
}

// MayBeStale reports whether StaleLabelFix could find something in the reply with this encoding.
func (a Attempt) MayBeStale(encodedReply []byte) bool {
	mayHaveOldKey := !a.Key.IsSet() && bytes.Contains(encodedReply, []byte(KeyLabel))
	return mayHaveOldKey || bytes.Contains(encodedReply, []byte(OrphanLabel))
}
