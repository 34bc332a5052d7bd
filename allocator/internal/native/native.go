// Package native asks our own allocator what has become of an allocation. Where a
// cluster has Agones', or its record cannot vouch for a server, a [Site] falls
// back on the lookups of package agones.
package native

import (
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// inspectTimeout is generous for an answer from an index, and short for a caller who has a record to fall back on.
const inspectTimeout = time.Second

var states = map[allocationpb.AllocationStatus_State]backend.State{
	allocationpb.AllocationStatus_NOT_SEEN: backend.Missed,
	allocationpb.AllocationStatus_RUNNING:  backend.Running,
	allocationpb.AllocationStatus_ENDED:    backend.Ended,
	allocationpb.AllocationStatus_RELEASED: backend.Released,
	allocationpb.AllocationStatus_SHARED:   backend.Shared,
	allocationpb.AllocationStatus_KEPT:     backend.Kept,
}

// Site is a place, whichever kind of allocator it has.
type Site struct{ agones.Site }

// Sighting is a backend.Sighting that says who gave it.
type Sighting struct {
	backend.Sighting
	// Native is set if our allocator gave it, or is known to be there and could not be asked.
	Native bool
	// answered is set if our allocator replied, even if it could not vouch for the server.
	answered bool
}

type question func(*backend.Service) (*allocationpb.AllocationStatus, error)

// ask returns a Sighting that is not Native if only lookups can tell.
func (s Site) ask(ask question) Sighting {
	var seen Sighting
	for _, endpoint := range s.Endpoints() {
		answer, err := ask(endpoint.Backend.Service())
		if err == nil {
			state, known := states[answer.GetState()]
			if answer.GetServer() != nil {
				answer.Server.Source = endpoint.Source
			}
			return Sighting{Sighting: backend.Sighting{State: state, Server: answer.GetServer()}, Native: known, answered: true}
		}
		if !errors.Is(err, backend.ErrUnsupported) {
			seen.Err = err
			seen.Native = seen.Native || endpoint.Backend.Service().IsOffered()
			s.Failed(endpoint)
		}
	}
	return seen
}

func (s Site) inspect(ctx context.Context, ref *allocationpb.AllocationRef, keep bool) Sighting {
	ref.Namespace = s.Namespace
	seen := s.ask(func(service *backend.Service) (*allocationpb.AllocationStatus, error) {
		ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
		defer cancel()
		return service.Inspect(ctx, &allocationpb.InspectRequest{Allocation: ref, Keep: keep}, s.Options)
	})
	if seen.State == backend.Running && agones.HistoryOf(seen.Server).IsMarked() { // by a router that could not use the service
		seen.State = backend.Released
	}
	return seen
}

func (s Site) giveBack(ctx context.Context, ref *allocationpb.AllocationRef, orphan bool) Sighting {
	ref.Namespace = s.Namespace
	return s.ask(func(service *backend.Service) (*allocationpb.AllocationStatus, error) {
		return service.GiveBack(ctx, &allocationpb.GiveBackRequest{Allocation: ref, Orphan: orphan}, s.Options)
	})
}

// IsNative reports whether every allocator here is ours, as far as has been seen.
func (s Site) IsNative() bool {
	endpoints := s.Endpoints()
	mayBeAgones := func(endpoint *routes.Endpoint) bool { return !endpoint.Backend.Service().IsOfferedByAll() }
	return len(endpoints) > 0 && !slices.ContainsFunc(endpoints, mayBeAgones)
}

// MayBeNative reports whether our allocator has lately been seen here.
func (s Site) MayBeNative() bool {
	return slices.ContainsFunc(s.Endpoints(), func(endpoint *routes.Endpoint) bool { return endpoint.Backend.Service().IsOffered() })
}

// Confirm asks our allocator about the match that attempt got on the named server. It makes no lookup.
func (s Site) Confirm(ctx context.Context, name, attempt string) Sighting {
	if attempt == "" {
		return Sighting{}
	}
	return s.inspect(ctx, &allocationpb.AllocationRef{Attempt: attempt, GameServerName: name}, false)
}

// FindKey asks our allocator for a key's match. It makes no lookup. It keeps what
// it finds, which may be an orphan that a search is about to give back.
func (s Site) FindKey(ctx context.Context, key agones.KeyID) Sighting {
	return s.inspect(ctx, &allocationpb.AllocationRef{KeyId: hex.EncodeToString(key[:])}, true)
}

// GiveBack has our allocator end the match that attempt got on the named server. It makes no lookup.
func (s Site) GiveBack(ctx context.Context, name, attempt string) Sighting {
	if attempt == "" {
		return Sighting{}
	}
	return s.giveBack(ctx, &allocationpb.AllocationRef{Attempt: attempt, GameServerName: name}, false)
}

// GiveBackOrphan has our allocator end what an attempt took, unless it was kept for a caller.
func (s Site) GiveBackOrphan(ctx context.Context, tag agones.Tag) Sighting {
	return s.giveBack(ctx, &allocationpb.AllocationRef{Attempt: tag.ID}, true)
}

// Recover looks for the server of an attempt that left at sentAt, and whose reply was lost.
func (s Site) Recover(ctx context.Context, tag agones.Tag, sentAt time.Time) backend.Sighting {
	seen := s.inspect(ctx, &allocationpb.AllocationRef{Attempt: tag.ID}, false)
	if seen.Native && seen.State != backend.Unreachable {
		return seen.Sighting
	}
	return s.Site.Recover(ctx, tag, sentAt)
}

// Search looks once for the server of an attempt that its caller was not given; see [agones.Site.Search].
func (s Site) Search(ctx context.Context, tag agones.Tag, thorough bool, timeout time.Duration) Sighting {
	if seen := s.inspect(ctx, &allocationpb.AllocationRef{Attempt: tag.ID}, false); seen.Native {
		return seen
	}
	return Sighting{Sighting: s.Site.Search(ctx, tag, thorough, timeout)}
}

// Keep puts what an attempt took out of the reach of every search. The state is Kept if it did.
// A whole server is kept by its label, which both kinds of allocator and of search respect.
func (s Site) Keep(ctx context.Context, tag agones.Tag) backend.Sighting {
	if tag.Shared {
		if seen := s.keepRoom(ctx, tag); seen.Native {
			return seen.Sighting
		}
	}
	return s.Site.Keep(ctx, tag)
}

// Protect is Keep for a caller who has the reply already. It reports whether no search can take that away.
func (s Site) Protect(ctx context.Context, tag agones.Tag) bool {
	if tag.Shared {
		return s.ProtectRoom(ctx, tag)
	}
	return s.Site.Keep(ctx, tag).State == backend.Kept
}

// ProtectRoom is Protect for a shared server. With Agones' allocator there is nothing to do, since no search gives a room back.
func (s Site) ProtectRoom(ctx context.Context, tag agones.Tag) bool {
	kept := s.keepRoom(ctx, tag)
	return !kept.Native || kept.State == backend.Kept
}

func (s Site) keepRoom(ctx context.Context, tag agones.Tag) Sighting {
	s.EvenIfDown = true // an endpoint that is passed over would look like one of Agones'
	seen := s.inspect(ctx, &allocationpb.AllocationRef{Attempt: tag.ID}, true)
	if seen.State == backend.Running {
		seen.State = backend.Kept
	}
	if tag.Returnable && !seen.answered { // another router may reach the replica that this one does not
		seen.Native = true
	}
	return seen
}
