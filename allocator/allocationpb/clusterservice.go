package allocationpb

import (
	"context"

	"google.golang.org/grpc"
)

// The gRPC names of the in-process allocator's own service, and of its methods.
const (
	ClusterServiceName = "allocrouter.v1.ClusterService"
	InspectMethod      = "/" + ClusterServiceName + "/Inspect"
	GiveBackMethod     = "/" + ClusterServiceName + "/GiveBack"
	WatchMethod        = "/" + ClusterServiceName + "/Watch"
)

// ClusterServiceServer tells routers what is so in one cluster. A
// *direct.Allocator is one, and cluster.proto describes the methods.
type ClusterServiceServer interface {
	Inspect(ctx context.Context, req *InspectRequest) (*AllocationStatus, error)
	GiveBack(ctx context.Context, req *GiveBackRequest) (*AllocationStatus, error)
	// Watch calls send, one update at a time, until that fails or ctx ends.
	Watch(ctx context.Context, req *WatchRequest, send func(*CapacityUpdate) error) error
}

// RegisterClusterServiceServer serves impl.
func RegisterClusterServiceServer(registrar grpc.ServiceRegistrar, impl ClusterServiceServer) {
	watch := func(_ any, stream grpc.ServerStream) error {
		req := new(WatchRequest)
		if err := stream.RecvMsg(req); err != nil {
			return err
		}
		return impl.Watch(stream.Context(), req, func(update *CapacityUpdate) error { return stream.SendMsg(update) })
	}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: ClusterServiceName,
		HandlerType: (*ClusterServiceServer)(nil),
		Methods: []grpc.MethodDesc{
			{MethodName: "Inspect", Handler: unaryHandler(InspectMethod, impl.Inspect)},
			{MethodName: "GiveBack", Handler: unaryHandler(GiveBackMethod, impl.GiveBack)},
		},
		Streams:  []grpc.StreamDesc{{StreamName: "Watch", Handler: watch, ServerStreams: true}},
		Metadata: File_allocator_allocationpb_cluster_proto.Path(),
	}, impl)
}

// ClusterServiceClient asks an in-process allocator what is so in its cluster.
// Agones' allocator answers Unimplemented.
type ClusterServiceClient struct{ conn grpc.ClientConnInterface }

// NewClusterServiceClient returns a client of the allocator behind conn.
func NewClusterServiceClient(conn grpc.ClientConnInterface) *ClusterServiceClient {
	return &ClusterServiceClient{conn}
}

// Inspect says what has become of an allocation.
func (c *ClusterServiceClient) Inspect(ctx context.Context, req *InspectRequest, opts ...grpc.CallOption) (*AllocationStatus, error) {
	return invoke[AllocationStatus](ctx, c.conn, InspectMethod, req, opts)
}

// GiveBack shuts down an allocation's server, or frees the rooms and seats that it took.
func (c *ClusterServiceClient) GiveBack(ctx context.Context, req *GiveBackRequest, opts ...grpc.CallOption) (*AllocationStatus, error) {
	return invoke[AllocationStatus](ctx, c.conn, GiveBackMethod, req, opts)
}

// Watch calls receive with each update, until that fails, ctx ends or the stream does. Its error is never nil.
func (c *ClusterServiceClient) Watch(
	ctx context.Context, req *WatchRequest, receive func(*CapacityUpdate) error, opts ...grpc.CallOption,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, WatchMethod, opts...)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(req); err != nil { // without client streaming, this also ends our side
		return err
	}
	for {
		update := new(CapacityUpdate)
		if err := stream.RecvMsg(update); err != nil {
			return err
		}
		if err := receive(update); err != nil {
			return err
		}
	}
}
