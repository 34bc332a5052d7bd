package agones

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

const (
	// A first miss can be a replica whose cache lags, an update under way, or another lookup in the batch.
	usualMisses = 2
	maxFailures = 6
	tryPause    = 50 * time.Millisecond
)

var errNoEndpoint = errors.New("no policy leads there, or its endpoints are down")

// lookup sends one lookup, through the site's endpoints until one answers.
func (s Site) lookup(ctx context.Context, wanted selectors, patch *allocationpb.MetaPatch) backend.Answer {
	req := newLookup(s.Namespace, wanted, patch)
	last := backend.Answer{Outcome: outcome.NotSent, Err: errNoEndpoint}
	for _, endpoint := range s.Endpoints() {
		if ctx.Err() != nil {
			break
		}
		answer := endpoint.Backend.Allocate(ctx, req, s.Options)
		if answer.Reply != nil {
			answer.Reply.Source = endpoint.Source
		}
		if answer.Reply != nil || answer.Outcome == outcome.NoCapacity {
			return answer
		}
		if answer.Outcome != outcome.NotSent || last.Outcome == outcome.NotSent {
			last = answer
		}
		s.Failed(endpoint)
	}
	return last
}

// lookupWithRetries asks until the server is found, has been missed that often, or asking again cannot help.
func (s Site) lookupWithRetries(ctx context.Context, wanted selectors, patch *allocationpb.MetaPatch, maxMisses int) backend.Answer {
	for misses, failures := 0, 0; ; {
		began := time.Now()
		answer := s.lookup(ctx, wanted, patch)
		pause := tryPause - time.Since(began) // after a batch none is needed, and the first in the next one is never hidden
		switch answer.Outcome {
		case outcome.NoCapacity:
			misses++
		case outcome.Unknown: // at first, most likely a connection that died with the request's
			pause = tryPause * time.Duration(failures*failures) / 10
			failures++
		case outcome.Contention:
			failures++
		default:
			return answer
		}
		if misses == maxMisses || failures == maxFailures || !sleep(ctx, pause) {
			return answer
		}
	}
}

// sighting is for the answer to a lookup. state is what a server in that answer is in.
func sighting(answer backend.Answer, state backend.State) backend.Sighting {
	switch {
	case answer.Reply != nil:
		return backend.Sighting{State: state, Server: answer.Reply}
	case answer.Outcome == outcome.NoCapacity:
		return backend.Sighting{State: backend.Missed}
	default:
		return backend.Sighting{State: backend.Unreachable, Err: answer.Err}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	if pause <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
