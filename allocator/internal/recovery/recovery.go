// Package recovery finds the server of an attempt whose reply was lost: at once
// for the caller who waits, and afterwards in the background, as an orphan.
//
// Its one rule is that a server which a caller may have been given is never marked.
package recovery

import (
	"context"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Finder sends lookups to the cluster and namespace of one attempt.
type Finder interface {
	// Find returns an Allocated server that one of the selectors matches, after
	// setting labels on it. A miss is outcome.NoCapacity.
	Find(
		ctx context.Context, selectors []*allocationpb.GameServerSelector, set map[string]string,
	) (*allocationpb.AllocationResponse, outcome.Outcome)
}

const (
	// A first miss can be a replica whose cache lags, or an update still under way.
	maxMisses = 2
	maxTries  = 6
	tryPause  = 50 * time.Millisecond
)

// Recover looks for the server of an attempt while its caller waits. It returns nil if it finds none.
func Recover(ctx context.Context, finder Finder, attempt labels.Attempt) *allocationpb.AllocationResponse {
	server, _ := findWithRetries(ctx, finder, attempt.Selectors(), nil)
	return server
}

// findWithRetries asks until the server is found, has been missed twice, or asking again cannot help.
func findWithRetries(
	ctx context.Context, finder Finder, selectors []*allocationpb.GameServerSelector, set map[string]string,
) (server *allocationpb.AllocationResponse, result outcome.Outcome) {
	misses := 0
	for try := range maxTries {
		server, result = finder.Find(ctx, selectors, set)
		pause := tryPause
		switch result {
		case outcome.NoCapacity:
			misses++
		case outcome.Unknown: // at first, most likely a connection that died with the request's
			pause = tryPause * time.Duration(try*try) / 10
		case outcome.Contention:
		default:
			return server, result
		}
		if misses == maxMisses || !sleep(ctx, pause) {
			break
		}
	}
	return nil, result
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// Relabel sets labels on the server of attempt, and updates server to match. It reports whether it could.
func Relabel(
	ctx context.Context, finder Finder, attempt labels.Attempt, server *allocationpb.AllocationResponse, set map[string]string,
) bool {
	for range maxMisses {
		found, _ := finder.Find(ctx, attempt.Selectors(), set)
		// Agones' own retry can put one attempt's labels on two servers.
		if found.GetGameServerName() == server.GetGameServerName() {
			server.Metadata = found.GetMetadata()
			return true
		}
	}
	return false
}
