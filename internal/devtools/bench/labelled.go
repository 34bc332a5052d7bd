package main

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// attemptTimeout is the Router's default.
const attemptTimeout = 10 * time.Second

// addLabelled adds a direct call that sends what the library sends, and does no
// routing. It shows what the labels and the deadline cost by themselves.
func (b *bench) addLabelled(ctx context.Context) error {
	labelled := labelledClient{direct: b.routes[0].client}
	capture := func(
		ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, do grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		if sent, ok := req.(*allocationpb.AllocationRequest); ok {
			labelled.request = sent
		}
		return do(ctx, method, req, reply, cc, opts...)
	}
	router, err := b.newRouter(ctx, allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(capture)))
	if err != nil {
		return err
	}
	defer router.Close()
	for range 2 { // the first has the deprecated forms too, and starts the watch that shows our allocator
		if _, err := router.Allocate(b.withKey(ctx), request(oneCluster)); err != nil {
			return fmt.Errorf("capturing the library's request: %w", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	b.routes = append(b.routes, &route{name: "direct, labelled", client: labelled})
	return nil
}

// labelledClient sends one request again and again.
type labelledClient struct {
	direct  allocationpb.AllocationServiceClient
	request *allocationpb.AllocationRequest
}

func (c labelledClient) Allocate(
	ctx context.Context, _ *allocationpb.AllocationRequest, _ ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return c.direct.Allocate(ctx, c.request)
}
