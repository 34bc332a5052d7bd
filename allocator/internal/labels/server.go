package labels

import (
	"encoding/hex"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Server is a game server's labels, read for what they say of its allocations.
type Server map[string]string

// Of returns the labels in a reply.
func Of(reply *allocationpb.AllocationResponse) Server { return reply.GetMetadata().GetLabels() }

// IsMarked reports whether the server is marked for the reaper.
func (s Server) IsMarked() bool { return s[OrphanLabel] != "" }

// LatestAttempt returns the attempt that last allocated it, as far as the attempt label tells.
func (s Server) LatestAttempt() Attempt { return Attempt{ID: s[AttemptLabel]} }

// KeyID returns the key that it was last allocated for, if that was a match of its own.
func (s Server) KeyID() (id KeyID, ok bool) {
	decoded, err := hex.DecodeString(s[keyIDLabel])
	if err != nil || len(decoded) != len(id) || s[KeyLabel] == "" {
		return id, false
	}
	return KeyID(decoded), true
}

// WasShared reports whether a request that may share its server has ever reached it.
func (s Server) WasShared() bool {
	for name, value := range s {
		// Of the attempts that have no key, only shared ones leave a trail.
		unkeyedTrail := strings.HasPrefix(name, trailPrefix) && !strings.Contains(value, "-")
		if value != "" && (unkeyedTrail || strings.HasPrefix(name, keySlotPrefix)) {
			return true
		}
	}
	return false
}

// Selectors find the server again, even if it has been allocated again since.
func (s Server) Selectors() []*allocationpb.GameServerSelector {
	id := strings.TrimSuffix(s[AttemptLabel], keptSuffix)
	var trail []string
	for name, value := range s {
		if value == id && strings.HasPrefix(name, trailPrefix) {
			trail = append(trail, name)
		}
	}
	slices.Sort(trail)
	return allocatedWith(id, trail, allocated(map[string]string{AttemptLabel: s[AttemptLabel]}))
}

// HasSameMatchAs reports whether the server, whose labels were once earlier, has
// since been allocated only by repeats of the same key.
func (s Server) HasSameMatchAs(earlier Server) bool {
	// An id starts with its key, if it has one.
	owner, _, _ := strings.Cut(s[AttemptLabel], "-")
	earlierOwner, _, _ := strings.Cut(earlier[AttemptLabel], "-")
	return owner == earlierOwner
}
