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
	allocationpb.RegisterAllocationServiceServer(registrar, embedded{s})
}

type embedded struct{ *Server }

func (e embedded) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	var state *tls.ConnectionState
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	client, err := e.identify(state)
	if err != nil {
		return nil, err
	}
	reply, pairs, err := e.allocate(ctx, client, func(name string) []string { return metadata.ValueFromIncomingContext(ctx, name) }, req)
	if err == nil {
		_ = grpc.SetHeader(ctx, metadata.Pairs(pairs...)) // fails only when the caller has left
	}
	return reply, err
}
