package allocator

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// These labels stay on users' game servers, so every release must read what an
// earlier one wrote.
const (
	attemptLabel = "allocrouter/attempt"
	keyLabel     = "allocrouter/key"
	orphanLabel  = "allocrouter/orphan"
	trailPrefix  = "allocrouter/trail."

	// keyPrefixLength is how much of its key a keyed attempt's id starts with.
	keyPrefixLength = 12
)

// The next allocation of a server overwrites its attempt and key labels. That
// would hide a lost attempt on a shared server, and hide that another caller
// was given a keyed one. So those attempts also leave a trail, under names that
// the next is unlikely to reuse. Labels cannot be removed, so the names come
// from a fixed set: one from each row, which makes a million combinations.
var (
	trailSlots = newSlots(trailPrefix)
	// trailTurn walks the first row, so that recent attempts from one process never collide.
	trailTurn atomic.Uint32
	// keySlots do for the keys of a shared server what the trail does for its attempts.
	keySlots = newSlots(keyLabel + ".")
)

// slots is the label names from <prefix>a00 to <prefix>d31.
type slots [4][32]string

func newSlots(prefix string) (s slots) {
	for row := range s {
		for i := range s[row] {
			s[row][i] = fmt.Sprintf("%s%c%02d", prefix, 'a'+row, i)
		}
	}
	return s
}

// pick returns one name from each row, as the first bytes of by choose.
func (s *slots) pick(by []byte) []string {
	names := make([]string, len(s))
	for row := range s {
		names[row] = s[row][int(by[row])%len(s[row])]
	}
	return names
}

// stamp is the labels of one attempt. The zero value writes none.
type stamp struct {
	id, key         string
	trail, keySlots []string // names of labels
	shared          bool
}

func (c *call) newStamp() stamp {
	if !c.labelled {
		return stamp{}
	}
	var random [10]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint16(random[8:], uint16(rand.Uint32()))
	s := stamp{id: hex.EncodeToString(random[:]), key: c.key.label, shared: c.mayShareServer()}
	if s.key != "" {
		s.id = s.key[:keyPrefixLength] + "-" + s.id
		if s.shared {
			s.keySlots = keySlots.pick(c.key.id[8:])
		}
	}
	if s.key != "" || s.shared {
		random[0] = byte(trailTurn.Add(1))
		s.trail = trailSlots.pick(random[:])
	}
	return s
}

func (s stamp) write(labels map[string]string) {
	labels[attemptLabel] = s.id
	for _, name := range s.trail {
		labels[name] = s.id
	}
	if s.shared { // it may be given an orphan, which must not be reaped afterwards
		labels[orphanLabel] = ""
	}
	if s.key != "" {
		labels[keyLabel] = s.key
	}
	for _, name := range s.keySlots {
		labels[name] = s.key
	}
}

// selectors find the attempt's server, even if it has been allocated again since.
func (s stamp) selectors() []*allocationpb.GameServerSelector {
	return allocatedWith(s.id, attemptLabel, s.trail...)
}

// keySelectors find the server of any attempt with the same key.
func (s stamp) keySelectors() []*allocationpb.GameServerSelector {
	return allocatedWith(s.key, keyLabel, s.keySlots...)
}

// allocatedWith selects an Allocated server that has value in any of the labels.
func allocatedWith(value, label string, others ...string) []*allocationpb.GameServerSelector {
	selectors := make([]*allocationpb.GameServerSelector, 1+len(others))
	for i, label := range append([]string{label}, others...) {
		selectors[i] = &allocationpb.GameServerSelector{GameServerState: allocationpb.GameServerSelector_ALLOCATED, MatchLabels: map[string]string{label: value}}
	}
	return selectors
}

// isOnlyAttemptOn reports whether a server's labels show that no other attempt
// with this key has reached it. If one has, its caller may be playing there.
func (s stamp) isOnlyAttemptOn(labels map[string]string) bool {
	for name, id := range labels {
		if strings.HasPrefix(name, trailPrefix) && id != s.id && strings.HasPrefix(id, s.key[:keyPrefixLength]) {
			return false
		}
	}
	return labels[attemptLabel] == s.id
}
