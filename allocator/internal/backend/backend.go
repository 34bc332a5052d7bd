// Package backend is the seam between the Router and an allocator: the request
// that goes in, the answer that comes back, and the ways to carry them.
package backend

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/transport"
)

// Backend is a way to reach an allocator. One that checks its own connections
// is a health.Prober too.
type Backend interface {
	// Allocate sends req once, and never twice.
	Allocate(ctx context.Context, req *allocationpb.AllocationRequest, options Options) Answer
	// State describes its connections, if it has any.
	State() transport.State
	// Service is what only our own allocator offers. It is never nil.
	Service() *Service
}

// Options say how a request is sent.
type Options struct {
	GRPC []grpc.CallOption
	// ConnectTimeout is how long to wait for a connection. Giving up on that is safe.
	ConnectTimeout time.Duration
}

// Answer is how a request ended. It has a Reply or an Err, or both if the reply was recovered.
type Answer struct {
	Outcome outcome.Outcome
	Reply   *allocationpb.AllocationResponse
	Err     error
}

var errEmptyReply = errors.New("the reply names no game server")

func answerOfReply(reply *allocationpb.AllocationResponse) Answer {
	if outcome.OfReply(reply) == outcome.NoCapacity {
		return Answer{Outcome: outcome.NoCapacity, Err: errEmptyReply}
	}
	return Answer{Outcome: outcome.Allocated, Reply: reply}
}

func answerOfError(err error, sent bool) Answer {
	failure := status.Convert(err)
	answer := Answer{Outcome: outcome.OfError(failure, sent), Err: err}
	if answer.Outcome == outcome.Invalid {
		// Keep what the request's author can act on. Agones appends a dump of a struct.
		message, _, _ := strings.Cut(failure.Message(), "%!(EXTRA")
		answer.Err = status.Error(codes.InvalidArgument, message)
	}
	return answer
}
