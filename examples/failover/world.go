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

// world is the fake clusters, the preferred one first, and the manifests that lead to them.
type world struct {
	clusters          []*allocatortest.Cluster
	dir               string
	policies, secrets string
	crash             atomic.Bool
}

func startWorld() (*world, error) {
	dir, err := os.MkdirTemp("", "failover")
	if err != nil {
		return nil, err
	}
	w := &world{dir: dir, policies: filepath.Join(dir, "policies.yaml"), secrets: filepath.Join(dir, "secrets.yaml")}
	var policies, secrets []byte
	for _, spec := range []struct {
		name     string
		priority int32
		weight   int64
		delay    time.Duration
	}{{"eu-west", 1, 100, 2 * time.Millisecond}, {"eu-north", 2, 75, 4 * time.Millisecond}, {"us-east", 2, 25, 8 * time.Millisecond}} {
		cluster, err := allocatortest.Start(spec.name, allocatortest.WithServers(5000), allocatortest.WithInterceptor(w.intercept))
		if err != nil {
			w.close()
			return nil, err
		}
		cluster.SetDelay(spec.delay)
		w.clusters = append(w.clusters, cluster)
		policies = append(policies, render.Policy(cluster.Policy(spec.priority, spec.weight))...)
		secrets = append(secrets, render.Secret(cluster.Secret())...)
	}
	if err := errors.Join(os.WriteFile(w.policies, policies, 0o600), os.WriteFile(w.secrets, secrets, 0o600)); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// crashDuringNextCall picks the worst moment: a server is taken, and the reply has not left.
func (w *world) crashDuringNextCall() { w.crash.Store(true) }

func (w *world) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, req)
	if w.crash.Swap(false) {
		w.clusters[0].SetDown(true)
	}
	return reply, err
}

func (w *world) ledger() (allocated, marked int) {
	for _, cluster := range w.clusters {
		for _, server := range cluster.Allocated() {
			if allocated++; server.Labels["allocrouter/orphan"] == "true" {
				marked++
			}
		}
	}
	return allocated, marked
}

func (w *world) close() {
	for _, cluster := range w.clusters {
		cluster.Close()
	}
	os.RemoveAll(w.dir)
}
