package server

import (
	"context"
	"crypto/tls"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Register adds Agones' allocation service, our KeyService and any [WithClusterService]
// to a gRPC server of yours. Its limits on messages and connections are the ones that apply.
func (s *Server) Register(registrar grpc.ServiceRegistrar) {
	service := grpcService{s}
	allocationpb.RegisterAllocationServiceServer(registrar, service)
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: allocationpb.KeyServiceName,
		HandlerType: (*any)(nil),
		Methods: []grpc.MethodDesc{
			{MethodName: "Find", Handler: keyMethod(service.find).unaryHandler(allocationpb.FindMethod)},
			{MethodName: "Release", Handler: keyMethod(service.release).unaryHandler(allocationpb.ReleaseMethod)},
		},
	}, service)
	if s.config.cluster != nil {
		allocationpb.RegisterClusterServiceServer(registrar, clusterService{service})
	}
}

// grpcService answers gRPC calls, on Serve's ports and on a server of the user's.
type grpcService struct{ server *Server }

func (g grpcService) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	return g.allocate(ctx, measure(req))
}

func (g grpcService) allocate(ctx context.Context, req request) (*allocationpb.AllocationResponse, error) {
	from, done, err := g.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	reply, replyHeaders, err := g.server.allocate(ctx, from, req)
	if err != nil {
		// A client's retry policy does not apply once it has had headers.
		_ = grpc.SetTrailer(ctx, metadata.Pairs(replyHeaders...))
		return nil, err
	}
	_ = grpc.SetHeader(ctx, metadata.Pairs(replyHeaders...)) // fails only when the caller has left
	return reply, nil
}

func (g grpcService) find(ctx context.Context, req *allocationpb.KeyRequest) (proto.Message, error) {
	from, done, err := g.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return g.server.find(ctx, from, req)
}

func (g grpcService) release(ctx context.Context, req *allocationpb.KeyRequest) (proto.Message, error) {
	from, done, err := g.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return g.server.release(ctx, from, req)
}

func (g grpcService) authenticate(ctx context.Context) (from caller, done func(), err error) {
	from.header = grpcHeaders(ctx)
	from.client, done, err = g.server.authenticate(ctx, tlsStateOf(ctx), from.header)
	return from, done, g.server.recordRefusal(ctx, from.client, from.header, err)
}

func tlsStateOf(ctx context.Context) *tls.ConnectionState {
	remote, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	info, ok := remote.AuthInfo.(credentials.TLSInfo)
	if !ok {
		return nil
	}
	return new(info.State)
}

// keyMethod is a method of the KeyService.
type keyMethod func(context.Context, *allocationpb.KeyRequest) (proto.Message, error)

// unaryHandler is for a server of the user's, whose unary interceptors must see the call.
func (m keyMethod) unaryHandler(fullName string) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(allocationpb.KeyRequest)
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return m(ctx, req)
		}
		info := &grpc.UnaryServerInfo{Server: service, FullMethod: fullName}
		return intercept(ctx, req, info, func(ctx context.Context, req any) (any, error) {
			return m(ctx, req.(*allocationpb.KeyRequest))
		})
	}
}

// asStream serves a unary method as a stream, so that interceptStream sees the call before its message is read.
func asStream[Request, Reply any](method func(context.Context, *Request) (Reply, error)) grpc.StreamHandler {
	return func(_ any, stream grpc.ServerStream) error {
		req := new(Request)
		if err := stream.RecvMsg(req); err != nil {
			return err
		}
		reply, err := method(stream.Context(), req)
		if err != nil {
			return err
		}
		return stream.SendMsg(reply)
	}
}
