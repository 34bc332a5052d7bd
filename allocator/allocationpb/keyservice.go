package allocationpb

import (
	"context"

	"google.golang.org/grpc"
)

// The gRPC names of the allocator server's own service, and of its methods.
const (
	KeyServiceName = "allocrouter.v1.KeyService"
	FindMethod     = "/" + KeyServiceName + "/Find"
	ReleaseMethod  = "/" + KeyServiceName + "/Release"
)

// KeyServiceClient finds and releases game servers at an allocator server, by
// the idempotency keys that this client allocated them with.
type KeyServiceClient struct{ conn grpc.ClientConnInterface }

// NewKeyServiceClient returns a client of the allocator server behind conn.
func NewKeyServiceClient(conn grpc.ClientConnInterface) *KeyServiceClient {
	return &KeyServiceClient{conn}
}

// Find returns a key's game server. The code is NotFound if it has none.
func (c *KeyServiceClient) Find(ctx context.Context, req *KeyRequest, opts ...grpc.CallOption) (*FindResponse, error) {
	return invoke[FindResponse](ctx, c.conn, FindMethod, req, opts)
}

// Release marks a key's game server for the reaper and forgets the key. The
// code is FailedPrecondition if the server may host other matches.
func (c *KeyServiceClient) Release(ctx context.Context, req *KeyRequest, opts ...grpc.CallOption) (*ReleaseResponse, error) {
	return invoke[ReleaseResponse](ctx, c.conn, ReleaseMethod, req, opts)
}
