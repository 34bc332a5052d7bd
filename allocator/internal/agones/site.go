package agones

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// clearMisses is higher than usual, since a call fails if an old mark stays.
const clearMisses = 4

var errTwoServers = errors.New("another server has the same attempt label, as after a retry by Agones")

// Recover looks for the server of an attempt that left at sentAt, and whose reply was lost.
func (s Site) Recover(ctx context.Context, tag Tag, sentAt time.Time) backend.Sighting {
	answer := s.lookupWithRetries(ctx, tag.selectors(), nil, usualMisses)
	if HistoryOf(answer.Reply).wentOnFrom(tag) {
		return backend.Sighting{State: backend.Ended}
	}
	tag.sign(answer.Reply)
	// A release dates its mark by the reply. The lookup's own time may fall in another client's later match.
	if at := EstimateAllocatedAt(answer.Reply, sentAt); !at.IsZero() {
		answer.Reply.Metadata.Annotations[lastAllocatedAnnotation] = at.Format(time.RFC3339Nano)
	}
	return sighting(answer, backend.Running)
}

// Keep puts the server of an attempt out of the reach of every search, so that a
// caller can be given it. The state is Kept if it did. It can be repeated.
//
// A mark selects by the attempt label, and Keep changes that label. Agones
// updates a server atomically, so one of the two comes first and the other misses.
func (s Site) Keep(ctx context.Context, tag Tag) backend.Sighting {
	wanted := tag.unmarkedSelectors()
	patch := &allocationpb.MetaPatch{Labels: map[string]string{attemptLabel: tag.ID + keptSuffix}}
	if tag.Shared { // it is never marked for this attempt
		wanted = tag.selectors()
		patch = unmark()
	}
	answer := s.lookupWithRetries(ctx, wanted, patch, usualMisses)
	if HistoryOf(answer.Reply).IsMarked() {
		return sighting(answer, backend.Released)
	}
	tag.sign(answer.Reply)
	return sighting(answer, backend.Kept)
}

// Search looks once for the server of an attempt that its caller was not given.
// It waits for its turn in the cluster's budget, and then for at most timeout.
//
// A server that can be marked still has its attempt label. So a look that is
// not thorough asks only for that, and saves the cluster the other selectors.
func (s Site) Search(ctx context.Context, tag Tag, thorough bool, timeout time.Duration) backend.Sighting {
	wanted := tag.latestSelectors()
	if thorough || tag.Shared {
		wanted = tag.keptSelectors()
	}
	if !s.cluster.budget.acquire(ctx, len(wanted)) {
		return backend.Sighting{State: backend.Unreachable, Err: ctx.Err()}
	}
	defer s.cluster.budget.release()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var patch *allocationpb.MetaPatch
	if tag.Key.IsSet() && !tag.Shared { // see MarkSeen
		patch = &allocationpb.MetaPatch{Labels: map[string]string{seenLabel: strconv.FormatUint(rand.Uint64(), 16)}}
	}
	answer := s.lookup(ctx, wanted, patch)
	return sighting(answer, HistoryOf(answer.Reply).stateOf(tag))
}

// Inspect says what has become of the match in a caller's reply, which must not be shared.
// It gives up after that many misses.
func (s Site) Inspect(ctx context.Context, given *allocationpb.AllocationResponse, misses int) backend.Sighting {
	history := HistoryOf(given)
	name := given.GetGameServerName()
	began := time.Now()
	answer := s.lookupWithRetries(ctx, history.selectors(), nil, misses)
	switch {
	case answer.Reply != nil && answer.Reply.GetGameServerName() != name:
		return backend.Sighting{State: backend.Unreachable, Err: errTwoServers}
	case answer.Outcome == outcome.NoCapacity && s.wasJoined(ctx, name, began):
		return backend.Sighting{State: backend.Shared}
	default:
		return sighting(answer, HistoryOf(answer.Reply).stateSince(history))
	}
}

// wasJoined reports whether a backfill has lately reached the server, through this router or another.
func (s Site) wasJoined(ctx context.Context, name string, since time.Time) bool {
	return s.cluster.batches.hasJoined(name, since) || s.backend.notes.await(ctx, serverNoteID(s.Place, name), "") != ""
}

// Mark marks a server for the reaper, and hides it from its key. It selects by
// the attempt label alone, so it misses if another attempt has reached the server.
// allocatedAt is when that allocation was made, on the cluster's clock, or zero.
func (s Site) Mark(ctx context.Context, tag Tag, allocatedAt time.Time) backend.Sighting {
	return sighting(s.lookupWithRetries(ctx, tag.latestSelectors(), mark(allocatedAt), usualMisses), backend.Released)
}

// MarkSeen is Mark for the very server that Search has just returned. Agones' own retry
// can leave a keyed attempt on two servers, one of which hosts the key's running match.
func (s Site) MarkSeen(ctx context.Context, tag Tag, seen *allocationpb.AllocationResponse, allocatedAt time.Time) backend.Sighting {
	wanted := map[string]string{attemptLabel: tag.ID}
	if token := HistoryOf(seen).labels[seenLabel]; token != "" {
		wanted[seenLabel] = token
	}
	return sighting(s.lookupWithRetries(ctx, selectors{allocated(wanted)}, mark(allocatedAt), usualMisses), backend.Released)
}

func mark(allocatedAt time.Time) *allocationpb.MetaPatch {
	patch := &allocationpb.MetaPatch{Labels: map[string]string{orphanLabel: "true", keyLabel: ""}}
	if !allocatedAt.IsZero() {
		patch.Annotations = map[string]string{wire.AllocatedAtAnnotation: allocatedAt.UTC().Format(time.RFC3339Nano)}
	}
	return patch
}

func unmark() *allocationpb.MetaPatch {
	return &allocationpb.MetaPatch{Labels: map[string]string{orphanLabel: ""}}
}

// ClearStaleLabels is for a server that went back to Ready with the labels of its
// last match. It updates server to match, and reports whether it is safe to give out.
func (s Site) ClearStaleLabels(ctx context.Context, tag Tag, server *allocationpb.AllocationResponse, timeout time.Duration) bool {
	labels := HistoryOf(server).staleLabels(tag)
	if labels == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for range clearMisses {
		found := s.lookup(ctx, tag.selectors(), &allocationpb.MetaPatch{Labels: labels}).Reply
		if found.GetGameServerName() == server.GetGameServerName() { // Agones' own retry can label two
			maps.Copy(server.Metadata.Labels, labels) // found may name a later attempt, and a release goes by the reply
			return !HistoryOf(found).wentOnFrom(tag)
		}
	}
	s.backend.logger.Warn("a reused game server keeps labels from its last match", "cluster", s.Cluster, "server", server.GetGameServerName())
	return !HistoryOf(server).IsMarked()
}

// EstimateAllocatedAt returns when an attempt that was sent at sentAt took a server
// that a lookup has just returned. The lookup shows the cluster's clock, so the
// router's need not agree with it. The estimate is at most two batches late.
func EstimateAllocatedAt(found *allocationpb.AllocationResponse, sentAt time.Time) time.Time {
	clusterNow := HistoryOf(found).lastAllocated()
	if clusterNow.IsZero() || sentAt.IsZero() {
		return time.Time{}
	}
	return clusterNow.Add(min(2*defaultBatch-time.Since(sentAt), 0))
}
