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
	trailLabels = [4][]string{slotNames(trailPrefix+"a", 32), slotNames(trailPrefix+"b", 32), slotNames(trailPrefix+"c", 32), slotNames(trailPrefix+"d", 32)}
	// trailTurn walks the first row, so that recent attempts from one process never collide.
	trailTurn atomic.Uint32
	// keySlotLabels do for the keys of a shared server what the trail does for its attempts.
	keySlotLabels = slotNames(keyLabel+".", 64)
)

func slotNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s%02d", prefix, i)
	}
	return names
}

// stamp is the labels of one attempt. The zero value writes none.
type stamp struct {
	id      string
	key     string
	keySlot string   // the name of a label
	trail   []string // names of labels
	shared  bool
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
			s.keySlot = keySlotLabels[int(c.key.id[8])%len(keySlotLabels)]
		}
	}
	if s.key != "" || s.shared {
		random[0] = byte(trailTurn.Add(1))
		s.trail = make([]string, len(trailLabels))
		for i, row := range trailLabels {
			s.trail[i] = row[int(random[i])%len(row)]
		}
	}
	return s
}

func (s stamp) write(labels map[string]string) {
	labels[attemptLabel] = s.id
	for _, name := range s.trail {
		labels[name] = s.id
	}
	if s.key != "" {
		labels[keyLabel] = s.key
	}
	if s.keySlot != "" {
		labels[s.keySlot] = s.key
	}
}

// selectors find the attempt's server, even if it has been allocated again since.
func (s stamp) selectors() []*allocationpb.GameServerSelector {
	return allocatedWith(s.id, append([]string{attemptLabel}, s.trail...)...)
}

// keySelectors find the server of any attempt with the same key.
func (s stamp) keySelectors() []*allocationpb.GameServerSelector {
	if s.keySlot == "" {
		return allocatedWith(s.key, keyLabel)
	}
	return allocatedWith(s.key, keyLabel, s.keySlot)
}

// allocatedWith selects an Allocated server that has value in any of the labels.
func allocatedWith(value string, labels ...string) []*allocationpb.GameServerSelector {
	selectors := make([]*allocationpb.GameServerSelector, len(labels))
	for i, label := range labels {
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
