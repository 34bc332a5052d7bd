package allocator

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	_ grpc.ClientConnInterface             = (*Router)(nil)
	_ allocationpb.AllocationServiceClient = (*Router)(nil)
)

// Invoke makes the Router a grpc.ClientConnInterface, so that Agones' generated
// client works on it: pb.NewAllocationServiceClient(router).
func (r *Router) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	return invoke(ctx, r, method, args, reply, opts)
}

func invoke(ctx context.Context, to allocationpb.AllocationServiceClient, method string, args, reply any, opts []grpc.CallOption) error {
	if method != allocationpb.AllocateMethod {
		return unimplemented(method)
	}
	theirRequest, isRequest := args.(proto.Message)
	theirReply, isReply := reply.(proto.Message)
	if !isRequest || !isReply {
		return invalidRequestError(fmt.Errorf("%T and %T are not both protobuf messages", args, reply))
	}
	req := new(allocationpb.AllocationRequest)
	if err := convert(theirRequest, req); err != nil {
		return invalidRequestError(err)
	}
	server, err := to.Allocate(ctx, req, opts...)
	if err != nil {
		return err
	}
	if err := convert(server, theirReply); err != nil {
		detail := fmt.Sprintf("game server %q was allocated, but %T cannot hold it: %v", server.GetGameServerName(), reply, err)
		return &Error{reason: wire.OutcomeUnknown, detail: detail}
	}
	return nil
}

// NewStream completes grpc.ClientConnInterface. It always fails, as allocation has no streams.
func (r *Router) NewStream(_ context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, unimplemented(method)
}

func unimplemented(method string) error {
	return status.Errorf(codes.Unimplemented, "a router serves only %s, not %s", allocationpb.AllocateMethod, method)
}

// convert goes through the wire form, which keeps the fields that either side does not know.
func convert(from, to proto.Message) error {
	encoded, err := proto.Marshal(from)
	if err != nil {
		return err
	}
	return proto.Unmarshal(encoded, to)
}
