package agones

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// lastAllocatedAnnotation is the time of Agones' latest allocation of a server, lookups included.
const lastAllocatedAnnotation = "agones.dev/last-allocated"

// History is a game server's metadata, read for what it says of its allocations.
// A server that goes back to Ready keeps its labels, so they may span many matches.
type History struct{ labels, annotations map[string]string }

// HistoryOf returns the history in a reply.
func HistoryOf(reply *allocationpb.AllocationResponse) History {
	return History{labels: reply.GetMetadata().GetLabels(), annotations: reply.GetMetadata().GetAnnotations()}
}

// Attempt returns the id of the attempt that last reached the server, or "".
func (h History) Attempt() string { return strings.TrimSuffix(h.labels[attemptLabel], keptSuffix) }

// Latest returns a Tag by which the server can be marked, until another attempt reaches it.
func (h History) Latest() Tag { return Tag{ID: h.labels[attemptLabel]} }

// KeyLabel returns the [Key.Label] of the latest attempt, if it had one.
func (h History) KeyLabel() string { return h.labels[keyLabel] }

// HasKey reports whether the latest attempt on the server had that key.
func (h History) HasKey(key Key) bool { return key.IsSet() && h.labels[keyLabel] == key.Label }

// AllocatedAt returns when the match in a caller's reply began, on its cluster's
// clock. It is zero if the reply came from finding the server again, since by then
// the server may have gone on to another client's match.
func (h History) AllocatedAt() time.Time {
	if h.wasFoundAgain() {
		return time.Time{}
	}
	return h.lastAllocated()
}

func (h History) wasFoundAgain() bool { return h.IsKept() || h.hasRepeatOf(h.Attempt()) }

func (h History) lastAllocated() time.Time {
	at, _ := time.Parse(time.RFC3339Nano, h.annotations[lastAllocatedAnnotation])
	return at
}

// KeyID returns the key of the latest attempt, if it had one.
func (h History) KeyID() (id KeyID, ok bool) {
	decoded, err := hex.DecodeString(h.labels[keyIDLabel])
	if err != nil || len(decoded) != len(id) || !isKeyed(h.Attempt()) || !strings.HasPrefix(h.labels[keyLabel], matchOf(h.Attempt())) {
		return id, false
	}
	return KeyID(decoded), true
}

// IsMarked reports whether the server is marked for the reaper.
func (h History) IsMarked() bool { return h.labels[orphanLabel] != "" }

// IsKept reports whether [Site.Keep] was the last to reach the server.
func (h History) IsKept() bool { return strings.HasSuffix(h.labels[attemptLabel], keptSuffix) }

// matchOf returns what the attempts of one match have in common: the start of their key's label, or else the whole id.
func matchOf(id string) string {
	match, _, _ := strings.Cut(id, "-")
	return match
}

func isKeyed(id string) bool { return strings.Contains(id, "-") }

// trail returns the ids of the keyed and shared attempts that are still to be seen.
func (h History) trail() (ids []string) {
	for name, id := range h.labels {
		if id != "" && strings.HasPrefix(name, trailPrefix) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// wasShared reports whether an attempt's request was one that may share its server.
func (h History) wasShared(id string) bool {
	for name, value := range h.labels {
		// Of the attempts that have no key, only shared ones leave a trail.
		unkeyedTrail := !isKeyed(id) && value == id && strings.HasPrefix(name, trailPrefix)
		keySlot := isKeyed(id) && strings.HasPrefix(name, keySlotPrefix) && strings.HasPrefix(value, matchOf(id))
		if unkeyedTrail || keySlot {
			return true
		}
	}
	return false
}

// hasRepeatOf reports whether another attempt with the same key as id has reached the server.
func (h History) hasRepeatOf(id string) bool {
	return slices.ContainsFunc(h.trail(), func(other string) bool { return other != id && matchOf(other) == matchOf(id) })
}

// IsShared reports whether the match in a caller's reply may share its server.
// The other attempts in the trail are from before that match, and do not count,
// unless the reply came from finding the server again.
func (h History) IsShared() bool {
	return h.wasShared(h.Attempt()) || h.wasFoundAgain() && slices.ContainsFunc(h.trail(), h.wasShared)
}

// stateSince returns what has become of the match that a caller was given with that history.
func (h History) stateSince(given History) backend.State {
	latest := h.Attempt()
	earlier := given.trail()
	joinedSince := func(id string) bool { return !slices.Contains(earlier, id) && h.wasShared(id) }
	markedSince := h.annotations[wire.AllocatedAtAnnotation] != given.annotations[wire.AllocatedAtAnnotation]
	switch {
	case matchOf(latest) != matchOf(given.Attempt()) && !h.wasShared(latest): // such a request takes only Ready servers
		return backend.Ended
	case h.IsMarked():
		return backend.Released
	case slices.ContainsFunc(h.trail(), joinedSince), h.wasShared(latest):
		return backend.Shared
	case markedSince: // and allocated again, to the same key
		return backend.Ended
	default:
		return backend.Running
	}
}

// stateOf returns what has become of an attempt whose server nobody was given through it.
func (h History) stateOf(t Tag) backend.State {
	switch {
	case t.Shared:
		return backend.Shared
	case h.labels[attemptLabel] == t.ID+keptSuffix:
		return backend.Kept
	case h.labels[attemptLabel] != t.ID && h.labels[attemptLabel] != "": // a later attempt answers for the server
		return backend.Ended
	case h.labels[attemptLabel] == "", t.Key.IsSet() && h.hasRepeatOf(t.ID):
		return backend.Kept
	default:
		return backend.Running
	}
}

// wentOnFrom reports whether t took a whole server, which another match has taken from Ready since.
func (h History) wentOnFrom(t Tag) bool {
	latest := h.Attempt()
	return !t.Shared && latest != "" && matchOf(latest) != matchOf(t.ID) && !h.wasShared(latest)
}

// endedBy returns the keyed attempts whose matches are over, given that t took the server from Ready.
func (h History) endedBy(t Tag) []string {
	if h.labels[attemptLabel] != t.ID { // the trail may have attempts that came after t
		return nil
	}
	return slices.DeleteFunc(h.trail(), func(id string) bool { return id == t.ID || !isKeyed(id) })
}

// EarlierMatches returns the keyed attempts whose matches are over, as any reply
// shows whose latest attempt was for a whole server. It leaves out shared
// attempts, which may have joined that very match.
func (h History) EarlierMatches() []string {
	latest := h.Attempt()
	if latest == "" || h.wasShared(latest) {
		return nil
	}
	return slices.DeleteFunc(h.trail(), func(id string) bool { return matchOf(id) == matchOf(latest) || h.wasShared(id) })
}

// selectors find the server again, even if it has been allocated again since.
func (h History) selectors() selectors {
	var trail []string
	for name, value := range h.labels {
		if value == h.Attempt() && strings.HasPrefix(name, trailPrefix) {
			trail = append(trail, name)
		}
	}
	slices.Sort(trail)
	return allocatedWith(h.Attempt(), trail, h.Latest().latestSelectors()...)
}

// staleLabels returns the labels that rid t's server of those from its last match,
// or nil if it has none. An old key would send a stranger to the new match, and an
// old mark would offer it to the reaper.
func (h History) staleLabels(t Tag) map[string]string {
	switch {
	case t.Shared: // its request has emptied the mark, and other keys belong there
		return nil
	case h.IsMarked() && t.Key.IsSet(): // not the key again, since the lookup may find the server in its next match
		return map[string]string{orphanLabel: ""}
	case h.IsMarked():
		return map[string]string{orphanLabel: "", keyLabel: ""}
	case h.labels[keyLabel] != "" && !t.Key.IsSet():
		return map[string]string{keyLabel: ""}
	default:
		return nil
	}
}
