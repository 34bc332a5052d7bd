package routes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/transport"
)

// Backend is a way to reach an allocator. One that checks its own connections
// is a health.Prober too.
type Backend interface {
	// Allocate sends call once, and never twice.
	Allocate(ctx context.Context, call Call) Answer
	// State describes its connections, if it has any.
	State() transport.State
}

// Call is one request to a Backend.
type Call struct {
	Request *allocationpb.AllocationRequest
	Options []grpc.CallOption
	// ConnectTimeout is how long to wait for a connection. Giving up on that is safe.
	ConnectTimeout time.Duration
	// MayPassThrough, if set, is asked whether a reply with this encoding may stay Undecoded.
	MayPassThrough func(encoded []byte) bool
}

// Answer is how a Call ended. It has a Reply or an Err.
type Answer struct {
	Outcome outcome.Outcome
	Reply   *allocationpb.AllocationResponse
	// Undecoded is set if Reply is only fit to be encoded again; see passThrough.
	Undecoded bool
	Err       error
}

// HasMetadata reports whether the Reply carries the server's labels and annotations.
func (a Answer) HasMetadata() bool { return a.Undecoded || a.Reply.GetMetadata() != nil }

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

// clientBackend is an allocator that the embedder supplies as a client: a gRPC
// connection, another Router, or the Kubernetes API.
type clientBackend struct {
	client allocationpb.AllocationServiceClient
}

func (clientBackend) State() transport.State { return transport.State{} }

func (b clientBackend) Allocate(ctx context.Context, call Call) Answer {
	var remote peer.Peer
	options := append(slices.Clip(call.Options), grpc.Peer(&remote), grpc.WaitForReady(false))
	reply, err := b.client.Allocate(ctx, call.Request, options...)
	switch {
	case err != nil:
		sent := remote.Addr != nil || status.Code(err) != codes.Unavailable
		return answerOfError(err, sent)
	case reply == nil:
		return answerOfError(errors.New("the local allocator returned neither a reply nor an error"), true)
	default:
		return answerOfReply(reply)
	}
}
