// Package labels is the format of what the Router stores on game servers: keys,
// attempt labels, and the requests that write and find them. It does no I/O.
//
// The labels stay on users' servers across upgrades, so every release must read
// what an earlier one wrote. The golden tests pin that.
package labels

import "fmt"

// The names of the labels.
const (
	AttemptLabel = "allocrouter/attempt"
	KeyLabel     = "allocrouter/key"
	OrphanLabel  = "allocrouter/orphan"

	// keyIDLabel lets a reply name its key, for a release. The first release did not write it.
	keyIDLabel = "allocrouter/key-id"

	trailPrefix   = "allocrouter/trail."
	keySlotPrefix = KeyLabel + "."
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

// Mark returns the labels that mark a server for the reaper, and hide it from its key.
func Mark() map[string]string { return map[string]string{OrphanLabel: "true", KeyLabel: ""} }

// Unmark returns the labels that take a mark away. Agones cannot remove a label, only empty it.
func Unmark() map[string]string { return map[string]string{OrphanLabel: ""} }
