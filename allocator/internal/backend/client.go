package backend

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/transport"
)

// Client is an allocator that the user supplies: a gRPC connection, another
// Router, the Kubernetes API, or the allocator in this process.
type Client struct {
	Allocator allocationpb.AllocationServiceClient
}

// State is empty, since the connections are the user's.
func (*Client) State() transport.State { return transport.State{} }

// Allocate implements Backend.
func (c *Client) Allocate(ctx context.Context, req *allocationpb.AllocationRequest, options Options) Answer {
	var remote peer.Peer
	opts := append(slices.Clip(options.GRPC), grpc.Peer(&remote), grpc.WaitForReady(false))
	reply, err := c.Allocator.Allocate(ctx, req, opts...)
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
