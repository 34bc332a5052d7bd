package backend

import (
	"context"
	"errors"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/transport"
)

// Pooled is the pooled gRPC connections to one address.
type Pooled struct{ *transport.Endpoint }

// Allocate implements Backend.
func (p Pooled) Allocate(ctx context.Context, req *allocationpb.AllocationRequest, options Options) Answer {
	reply := new(allocationpb.AllocationResponse)
	err := p.Call(ctx, options.ConnectTimeout, allocationpb.AllocateMethod, req, reply, options.GRPC...)
	if err != nil {
		return answerOfTransportError(err)
	}
	return answerOfReply(reply)
}

func answerOfTransportError(err error) Answer {
	failure, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return answerOfError(err, true)
	}
	answer := answerOfError(failure.Err, failure.Sent)
	if answer.Outcome == outcome.Invalid {
		failure = &transport.Error{Stage: failure.Stage, Address: failure.Address, Sent: failure.Sent, Err: answer.Err}
	}
	answer.Err = failure
	return answer
}
