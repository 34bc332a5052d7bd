package agones

import "fmt"

// The labels stay on users' servers across upgrades, so every release must read
// what an earlier one wrote. The golden tests pin that.

// The names of the labels.
const (
	attemptLabel = "allocrouter/attempt"
	keyLabel     = "allocrouter/key"
	// orphanLabel marks a server for the reaper. Agones cannot remove a label, so an empty one is no mark.
	orphanLabel = "allocrouter/orphan"
	// keyIDLabel lets a reply name its key. The first release did not write it.
	keyIDLabel = "allocrouter/key-id"
	// seenLabel is random, and tells the server that a search saw from any other.
	seenLabel = "allocrouter/seen"

	trailPrefix   = "allocrouter/trail."
	keySlotPrefix = keyLabel + "."
)

// The next allocation of a server overwrites its attempt and key labels. That
// would hide a lost attempt on a shared server, and hide that another caller
// was given a keyed one. So those attempts also leave a trail, under names that
// the next is unlikely to reuse. Labels cannot be removed, so the names come
// from a fixed set: one from each row, which makes a million combinations.
var (
	trailSlots = newSlots(trailPrefix)
	// keySlots do for the keys of a shared server what the trail does for its attempts.
	keySlots = newSlots(keySlotPrefix)
)

const slotRows = 4

// lightTrail names the one trail label of a keyed attempt that takes a whole server from our
// own allocator. That removes the last match's labels, so the name need not come from a small
// set. It is one of a million too, and so guards the match as well if Agones takes the cluster back.
func lightTrail(id string) string { return trailPrefix + id[max(len(id)-5, 0):] }

// slots is the label names from <prefix>a00 to <prefix>d31.
type slots [slotRows][32]string

func newSlots(prefix string) *slots {
	var s slots
	for row := range s {
		for i := range s[row] {
			s[row][i] = fmt.Sprintf("%s%c%02d", prefix, 'a'+row, i)
		}
	}
	return &s
}

// pick returns one name from each row.
func (s *slots) pick(columns [slotRows]byte) (names [slotRows]string) {
	for row, column := range columns {
		names[row] = s[row][int(column)%len(s[row])]
	}
	return names
}
