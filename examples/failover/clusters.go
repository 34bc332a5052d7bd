package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/render"
)

var clusterSpecs = []struct {
	name     string
	priority int32
	weight   int64
	delay    time.Duration
}{
	{"eu-west", 1, 100, 2 * time.Millisecond},
	{"eu-north", 2, 75, 4 * time.Millisecond},
	{"us-east", 2, 25, 8 * time.Millisecond},
}

// clusters is the fake clusters, the preferred one first, and the manifests that lead to them.
type clusters struct {
	fakes             []*allocatortest.Cluster
	dir               string
	policies, secrets string
	crash             atomic.Bool
}

func startClusters() (*clusters, error) {
	dir, err := os.MkdirTemp("", "failover")
	if err != nil {
		return nil, err
	}
	c := &clusters{dir: dir, policies: filepath.Join(dir, "policies.yaml"), secrets: filepath.Join(dir, "secrets.yaml")}
	var policies, secrets []byte
	for _, spec := range clusterSpecs {
		cluster, err := allocatortest.Start(spec.name, allocatortest.WithServers(5000), allocatortest.WithInterceptor(c.intercept))
		if err != nil {
			c.close()
			return nil, err
		}
		cluster.SetDelay(spec.delay)
		c.fakes = append(c.fakes, cluster)
		policies = append(policies, render.Policy(cluster.Policy(spec.priority, spec.weight))...)
		secrets = append(secrets, render.Secret(cluster.Secret())...)
	}
	if err := errors.Join(os.WriteFile(c.policies, policies, 0o600), os.WriteFile(c.secrets, secrets, 0o600)); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// crashDuringNextCall picks the worst moment: a server is taken, and the reply has not left.
func (c *clusters) crashDuringNextCall() { c.crash.Store(true) }

func (c *clusters) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, req)
	crashNow := c.crash.Swap(false)
	if crashNow {
		c.fakes[0].SetDown(true)
	}
	return reply, err
}

func (c *clusters) countServers() (allocated, marked int) {
	for _, cluster := range c.fakes {
		for _, server := range cluster.Allocated() {
			allocated++
			if server.Labels["allocrouter/orphan"] == "true" {
				marked++
			}
		}
	}
	return allocated, marked
}

func (c *clusters) close() {
	for _, cluster := range c.fakes {
		cluster.Close()
	}
	os.RemoveAll(c.dir)
}
