package main

import (
	"context"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// The fake clusters, in order of priority. A cluster that has failed is asked last, so each fault has its own.
const (
	firstCluster  = "first"
	secondCluster = "second"
	slowCluster   = "slow"
	downCluster   = "down"
	// The lossy ones take a game server and answer with an error, until they are healed.
	lossyCluster = "lossy"
	lossyForREST = "lossy-rest"
	lossyForGRPC = "lossy-grpc"
)

// clusters are the fakes behind the server.
type clusters struct {
	all []*allocatortest.Cluster
	// lastHeaders are those of the latest call to the first cluster.
	lastHeaders atomic.Pointer[metadata.MD]
	healed      atomic.Bool
	// The slow cluster sends on arrived, and answers once resume is closed.
	arrived chan struct{}
	resume  chan struct{}
}

func startClusters(r *rig.Rig) (*clusters, error) {
	c := &clusters{arrived: make(chan struct{}, 1), resume: make(chan struct{})}
	c.lastHeaders.Store(&metadata.MD{})
	var policies []policy.Policy
	var secrets []mtls.Secret
	for i, name := range []string{firstCluster, secondCluster, slowCluster, downCluster, lossyCluster, lossyForREST, lossyForGRPC} {
		cluster, err := allocatortest.Start(name, allocatortest.WithServers(200), allocatortest.WithInterceptor(c.interceptor(name)))
		if err != nil {
			c.close()
			return nil, err
		}
		cluster.SetDown(name == downCluster)
		c.all = append(c.all, cluster)
		policies = append(policies, cluster.Policy(int32(i), 100))
		secrets = append(secrets, cluster.Secret())
	}
	if err := r.WriteManifests(policies, secrets); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *clusters) interceptor(name string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		reply, err := handle(ctx, req)
		switch {
		case name == firstCluster:
			headers, _ := metadata.FromIncomingContext(ctx)
			c.lastHeaders.Store(&headers)
		case name == slowCluster:
			c.hold(ctx)
		case strings.HasPrefix(name, lossyCluster) && !c.healed.Load():
			return nil, status.Error(codes.Internal, "the reply is lost")
		}
		return reply, err
	}
}

func (c *clusters) hold(ctx context.Context) {
	select {
	case c.arrived <- struct{}{}:
	default:
	}
	select {
	case <-c.resume:
	case <-ctx.Done():
	}
}

func (c *clusters) close() {
	for _, cluster := range c.all {
		cluster.Close()
	}
}
