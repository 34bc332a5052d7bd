package backend

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/transport"
)

// Pooled is the pooled gRPC connections to one address.
type Pooled struct {
	*transport.Endpoint
	service Service
}

// NewPooled returns the Backend of an endpoint.
func NewPooled(endpoint *transport.Endpoint) *Pooled {
	p := &Pooled{Endpoint: endpoint}
	p.service.carrier = p
	return p
}

// Service implements Backend.
func (p *Pooled) Service() *Service { return &p.service }

func (p *Pooled) mayServe() bool { return p.MayHaveOptional() }

func (p *Pooled) carry(ctx context.Context, options Options, call func(serviceClient) error) error {
	return p.CallOptional(ctx, options.ConnectTimeout, func(conn grpc.ClientConnInterface) error {
		return call(allocationpb.NewClusterServiceClient(conn))
	})
}

// Allocate implements Backend.
func (p *Pooled) Allocate(ctx context.Context, req *allocationpb.AllocationRequest, options Options) Answer {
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
