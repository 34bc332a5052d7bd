// Package allocationpb holds the request and reply of Agones' allocation
// service, and a client and a server registration for it.
//
// The messages are wire-compatible with Agones' but registered under a name of
// their own, so one binary can link both.
package allocationpb

import (
	"context"

	"google.golang.org/grpc"
)

// The stubs are written by hand because generated ones would take the method's
// path from our proto package.
const (
	// ServiceName is the gRPC name of Agones' allocation service.
	ServiceName = "allocation.AllocationService"
	// AllocateMethod is the full gRPC name of its one method.
	AllocateMethod = "/" + ServiceName + "/Allocate"
)

// AllocationServiceClient gets game servers. An *allocator.Router is one.
type AllocationServiceClient interface {
	Allocate(ctx context.Context, req *AllocationRequest, opts ...grpc.CallOption) (*AllocationResponse, error)
}

// NewAllocationServiceClient returns a client of the allocator behind conn.
func NewAllocationServiceClient(conn grpc.ClientConnInterface) AllocationServiceClient {
	return client{conn}
}

type client struct{ conn grpc.ClientConnInterface }

func (c client) Allocate(ctx context.Context, req *AllocationRequest, opts ...grpc.CallOption) (*AllocationResponse, error) {
	reply := new(AllocationResponse)
	if err := c.conn.Invoke(ctx, AllocateMethod, req, reply, opts...); err != nil {
		return nil, err
	}
	return reply, nil
}

// AllocationServiceServer answers allocation requests.
type AllocationServiceServer interface {
	Allocate(ctx context.Context, req *AllocationRequest) (*AllocationResponse, error)
}

// RegisterAllocationServiceServer serves impl under Agones' service name.
func RegisterAllocationServiceServer(registrar grpc.ServiceRegistrar, impl AllocationServiceServer) {
	allocate := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(AllocationRequest)
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return impl.Allocate(ctx, req)
		}
		info := &grpc.UnaryServerInfo{Server: impl, FullMethod: AllocateMethod}
		return intercept(ctx, req, info, func(ctx context.Context, req any) (any, error) {
			return impl.Allocate(ctx, req.(*AllocationRequest))
		})
	}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: ServiceName,
		HandlerType: (*AllocationServiceServer)(nil),
		Methods:     []grpc.MethodDesc{{MethodName: "Allocate", Handler: allocate}},
	}, impl)
}
