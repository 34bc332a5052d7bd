package server

import (
	"context"
	"crypto/tls"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Register adds Agones' allocation service, and nothing else, to a gRPC server
// of yours. Its limits on messages and connections are the ones that apply.
func (s *Server) Register(registrar grpc.ServiceRegistrar) {
	allocationpb.RegisterAllocationServiceServer(registrar, allocationService{s})
}

// allocationService answers gRPC calls, on Serve's ports and on a server of the user's.
type allocationService struct{ server *Server }

func (a allocationService) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	client, done, err := a.server.authenticate(ctx, tlsStateOf(ctx))
	if err != nil {
		return nil, err
	}
	defer done()
	header := func(name string) []string { return metadata.ValueFromIncomingContext(ctx, name) }
	reply, replyHeaders, err := a.server.allocate(ctx, client, header, req)
	if err != nil {
		return nil, err
	}
	_ = grpc.SetHeader(ctx, metadata.Pairs(replyHeaders...)) // fails only when the caller has left
	return reply, nil
}

func tlsStateOf(ctx context.Context) *tls.ConnectionState {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	info, ok := caller.AuthInfo.(credentials.TLSInfo)
	if !ok {
		return nil
	}
	return &info.State
}
