package server

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/decode"
	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
)

// newGRPCServer returns the gRPC services behind Serve, for a port of their own
// or for the shared one. Either gives each call a connection and an upload.
func (s *Server) newGRPCServer(health grpc_health_v1.HealthServer, opts ...grpc.ServerOption) (*grpc.Server, error) {
	opts = append(opts,
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.UnaryInterceptor(s.interceptUnary),
		grpc.StreamInterceptor(s.interceptStream))
	server := grpc.NewServer(opts...)
	// On the wire these are the same unary methods. As streams, they pass
	// through interceptStream before their message is read.
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: allocationpb.ServiceName,
		Streams:     []grpc.StreamDesc{{StreamName: "Allocate", Handler: s.serveAllocate, ServerStreams: true}},
	}, nil)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: allocationpb.KeyServiceName,
		Streams: []grpc.StreamDesc{
			{StreamName: "Find", Handler: asStream(grpcService{s}.find), ServerStreams: true},
			{StreamName: "Release", Handler: asStream(grpcService{s}.release), ServerStreams: true},
		},
	}, nil)
	if s.config.cluster != nil {
		server.RegisterService(clusterService{grpcService{s}}.streamDesc(), nil)
	}
	grpc_health_v1.RegisterHealthServer(server, health)
	return server, registerReflection(server)
}

func (s *Server) serveAllocate(_ any, stream grpc.ServerStream) error {
	var undecoded emptypb.Empty // it knows no field, so it keeps them all as they came
	if err := stream.RecvMsg(&undecoded); err != nil {
		return err
	}
	size := len(undecoded.ProtoReflect().GetUnknown())
	req, entries, err := decode.Request(undecoded.ProtoReflect().GetUnknown())
	if err != nil {
		return s.invalidRequestError(err)
	}
	undecoded.Reset() // or the call would hold its request twice
	reply, err := grpcService{s}.allocate(stream.Context(), request{AllocationRequest: req, bytes: size, entries: entries, owned: true})
	if err != nil {
		return err
	}
	return stream.SendMsg(reply)
}

// isStandard reports whether a method is one of gRPC's own, health or reflection.
// Their streams never end by themselves, so the stop cancels them.
func isStandard(method string) bool { return strings.HasPrefix(method, "/grpc.") }

// cancelAtStop returns a context that also ends with stopping.
func cancelAtStop(ctx, stopping context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unregister := context.AfterFunc(stopping, cancel)
	context.AfterFunc(ctx, func() { unregister() })
	return ctx, cancel
}

type uploadKey struct{}

func withUpload(ctx context.Context, upload *uploads.Upload) context.Context {
	return context.WithValue(ctx, uploadKey{}, upload)
}

func uploadOf(ctx context.Context) *uploads.Upload { return ctx.Value(uploadKey{}).(*uploads.Upload) }

// interceptUnary runs once the message has been read, and so ends its upload.
func (s *Server) interceptUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := uploadOf(ctx).End(proto.Size(req.(proto.Message))); err != nil {
		return nil, s.recordGRPCRefusal(ctx, s.uploadError(err))
	}
	return next(ctx, req)
}

func (s *Server) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	upload := uploadOf(stream.Context())
	defer func() { _ = upload.End(0) }() // in case the handler reads nothing
	if err := s.screenUndecided(stream.Context()); err != nil {
		return err
	}
	if info.IsClientStream {
		// An upload covers only the first message, so these streams are kept few.
		acquired := s.clientStreams.TryAcquire(1)
		if !acquired {
			return s.recordGRPCRefusal(stream.Context(), s.overloadedError(errors.New("too many reflection streams are open")))
		}
		defer s.clientStreams.Release(1)
	}
	err := next(service, &uploadStream{ServerStream: stream, server: s, upload: upload})
	return s.recordGRPCRefusal(stream.Context(), err)
}

// uploadStream ends a call's upload with its first message.
type uploadStream struct {
	grpc.ServerStream
	server *Server
	upload *uploads.Upload // nil after that message
}

func (u *uploadStream) RecvMsg(message any) error {
	upload := u.upload
	if upload == nil {
		return u.ServerStream.RecvMsg(message)
	}
	u.upload = nil

	// Cancelling the read would have gRPC answer Canceled, which does not tell the
	// caller that nothing was allocated. So it is left to end with the call.
	received := make(chan error, 1)
	go func() { received <- u.ServerStream.RecvMsg(message) }()
	select {
	case <-upload.Aborted():
		return u.server.uploadError(upload.End(0))
	case err := <-received:
		if err != nil {
			return err
		}
	}
	if err := upload.End(proto.Size(message.(proto.Message))); err != nil {
		return u.server.uploadError(err)
	}
	return nil
}
