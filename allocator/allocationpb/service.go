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
	return invoke[AllocationResponse](ctx, c.conn, AllocateMethod, req, opts)
}

func invoke[Reply, Request any](
	ctx context.Context, conn grpc.ClientConnInterface, method string, req *Request, opts []grpc.CallOption,
) (*Reply, error) {
	reply := new(Reply)
	if err := conn.Invoke(ctx, method, req, reply, opts...); err != nil {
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
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: ServiceName,
		HandlerType: (*AllocationServiceServer)(nil),
		Methods:     []grpc.MethodDesc{{MethodName: "Allocate", Handler: unaryHandler(AllocateMethod, impl.Allocate)}},
	}, impl)
}

func unaryHandler[Request, Reply any](method string, serve func(context.Context, *Request) (*Reply, error)) grpc.MethodHandler {
	return func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(Request)
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return serve(ctx, req)
		}
		info := &grpc.UnaryServerInfo{Server: impl, FullMethod: method}
		return intercept(ctx, req, info, func(ctx context.Context, req any) (any, error) {
			return serve(ctx, req.(*Request))
		})
	}
}
