package backend

import (
	"context"
	"errors"
	"slices"
	"time"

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
	allocator allocationpb.AllocationServiceClient
	service   Service
}

// NewClient returns a Client that has the Service if allocator implements that too.
func NewClient(allocator allocationpb.AllocationServiceClient) *Client {
	server, _ := allocator.(allocationpb.ClusterServiceServer)
	c := &Client{allocator: allocator}
	c.service.carrier = inProcess{server}
	if server != nil {
		c.service.servedAt.Store(new(time.Now()))
	}
	return c
}

// Service implements Backend.
func (c *Client) Service() *Service { return &c.service }

// State is empty, since the connections are the user's.
func (*Client) State() transport.State { return transport.State{} }

// Allocate implements Backend.
func (c *Client) Allocate(ctx context.Context, req *allocationpb.AllocationRequest, options Options) Answer {
	var remote peer.Peer
	opts := append(slices.Clip(options.GRPC), grpc.Peer(&remote), grpc.WaitForReady(false))
	reply, err := c.allocator.Allocate(ctx, req, opts...)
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

// inProcess carries the Service's calls to an allocator in this process. server is nil if there is none.
type inProcess struct {
	server allocationpb.ClusterServiceServer
}

func (p inProcess) mayServe() bool { return p.server != nil }

func (p inProcess) carry(_ context.Context, _ Options, call func(serviceClient) error) error {
	if p.server == nil {
		return ErrUnsupported
	}
	return call(p)
}

func (p inProcess) Inspect(
	ctx context.Context, req *allocationpb.InspectRequest, _ ...grpc.CallOption,
) (*allocationpb.AllocationStatus, error) {
	return p.server.Inspect(ctx, req)
}

func (p inProcess) GiveBack(
	ctx context.Context, req *allocationpb.GiveBackRequest, _ ...grpc.CallOption,
) (*allocationpb.AllocationStatus, error) {
	return p.server.GiveBack(ctx, req)
}

func (p inProcess) Watch(
	ctx context.Context, req *allocationpb.WatchRequest, receive func(*allocationpb.CapacityUpdate) error, _ ...grpc.CallOption,
) error {
	return p.server.Watch(ctx, req, receive)
}
