package recovery

import (
	"context"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Lost is an attempt that may have taken a server which its caller was not given.
type Lost struct {
	Attempt labels.Attempt
	// Counted is set if its request had counter actions.
	Counted bool
	// Doubtful is set if its caller may have been given the server after all.
	Doubtful bool
	// Adopted is set if another router sent it.
	Adopted bool
	Cluster string
	Finder  Finder
	// Server is the attempt's reply, if that came and could not be used.
	Server *allocationpb.AllocationResponse
	// Dropped ends the search early, when it is closed.
	Dropped <-chan struct{}
	// Done is called once, when the search is over.
	Done func(Finding)
}

// Finding is how a search ended.
type Finding struct {
	State  State
	Reason string
	// Server is nil if the state is Unresolved.
	Server *allocationpb.AllocationResponse
	// Interrupted is set if the search ended only because the router closed.
	Interrupted bool
}

// State has the values of allocator.OrphanState, which describes them, and one more.
type State string

// The states.
const (
	Marked     State = "marked"
	Unmarked   State = "unmarked"
	Unresolved State = "unresolved"
	// NoOrphan means that a caller or another attempt answers for the server.
	NoOrphan State = ""
)

// Unsearched is the Finding for an attempt that is not looked for. server is its reply, if any.
func Unsearched(server *allocationpb.AllocationResponse, reason string) Finding {
	if server == nil {
		return Finding{State: Unresolved, Reason: reason}
	}
	return Finding{State: Unmarked, Reason: reason, Server: server}
}

// search is the follow-up of one attempt.
type search struct {
	Lost
	keys   Keys
	misses int // in a row
}

func (s *search) giveUp(reason string) Finding { return Unsearched(s.Server, reason) }

// selectors are those of the next look. An orphan that can be marked still has
// its attempt label, so every other look saves the cluster the rest.
func (s *search) selectors() []*allocationpb.GameServerSelector {
	switch {
	case !s.Attempt.Shared && s.misses%2 == 0:
		return s.Attempt.LatestSelectors()
	case s.Doubtful || s.Adopted:
		return s.Attempt.KeptSelectors()
	default:
		return s.Attempt.Selectors()
	}
}

// look asks the cluster once. It returns nil if the search must go on.
func (s *search) look(ctx context.Context, selectors []*allocationpb.GameServerSelector) *Finding {
	server, result := s.Finder.Find(ctx, selectors, nil)
	s.misses++
	if result != outcome.NoCapacity {
		s.misses = 0
	}
	if server == nil {
		return nil
	}
	s.Server = server
	return s.decide(ctx)
}

// decide has the guards against marking a server that is in play.
func (s *search) decide(ctx context.Context) *Finding {
	key := s.Attempt.Key
	found := labels.Of(s.Server)
	switch {
	case key.IsSet() && s.keys.InProgress(key.ID):
		return nil // a call with the key may be about to get this server
	case key.IsSet() && s.keys.AccountsFor(key.ID, s.Cluster, s.Server.GetGameServerName(), s.Counted):
		return &Finding{State: NoOrphan}
	case s.Attempt.Shared:
		return new(s.giveUp("it may host other matches"))
	case s.Attempt.WasKept(found):
		return new(s.giveUp("a router has claimed it for a caller, who may have it"))
	case s.Attempt.WasTakenOver(found):
		return &Finding{State: NoOrphan} // the later attempt answers for it
	case key.IsSet() && !s.Attempt.IsOnlyAttemptOn(found):
		return new(s.giveUp("another call with the same key may have been given it"))
	case s.Doubtful:
		return new(s.giveUp("the store cannot prove that its caller was not given it"))
	default:
		return s.mark(ctx)
	}
}

// mark selects by the attempt label alone, so it misses if anyone has taken the server since the look.
func (s *search) mark(ctx context.Context) *Finding {
	marked, _ := s.Finder.Find(ctx, s.Attempt.LatestSelectors(), labels.Mark())
	if marked == nil {
		return nil
	}
	return &Finding{State: Marked, Reason: "no caller was given it", Server: marked}
}
