package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	readinessInterval = time.Second
	localCheckTimeout = 5 * time.Second
	// maxReasons is how many clusters are named as the reason for not being ready.
	maxReasons = 3
)

var errStopping = errors.New("stopping")

// readiness keeps a server that can use no cluster as configured from taking
// traffic, so that a rollout cannot replace good replicas with it.
//
// It does not ask whether the clusters are up, and never goes back: all replicas
// would turn unready together, and callers would get no error that says why.
type readiness struct {
	status     func() allocator.Status
	localCheck func(context.Context) error // may be nil
	gate       func() error                // may be nil
	logger     *slog.Logger
	grpcHealth *health.Server

	wasReady, stopping atomic.Bool
	localErr           atomic.Pointer[error] // of the latest localCheck
}

func newReadiness(status func() allocator.Status, c config) *readiness {
	r := &readiness{status: status, localCheck: c.localCheck, gate: c.readinessGate, logger: c.logger, grpcHealth: health.NewServer()}
	r.setGRPCHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	if r.localCheck != nil {
		r.localErr.Store(new(errors.New("it has not been checked yet")))
	}
	_ = r.check() // so that a sound server is healthy from its first connection
	return r
}

// check returns why the server is not ready, or nil.
func (r *readiness) check() error {
	if r.stopping.Load() {
		return errStopping
	}
	if r.wasReady.Load() {
		return nil
	}
	if r.gate != nil {
		if err := r.gate(); err != nil {
			return err
		}
	}
	if err := r.checkClusters(); err != nil {
		return err
	}
	r.setGRPCHealth(grpc_health_v1.HealthCheckResponse_SERVING)
	r.wasReady.Store(true)
	return nil
}

// checkClusters fails if all are misconfigured. Having none is no fault: a new installation gets its policies later.
func (r *readiness) checkClusters() error {
	clusters := r.status().Clusters
	var reasons []string
	for _, cluster := range clusters {
		err := r.checkCluster(cluster)
		if err == nil {
			return nil
		}
		reasons = append(reasons, fmt.Sprintf("cluster %q: %v", cluster.Name, err))
	}
	if len(reasons) == 0 {
		return nil
	}
	if len(reasons) > maxReasons {
		reasons = append(reasons[:maxReasons], fmt.Sprintf("and %d more", len(clusters)-maxReasons))
	}
	return fmt.Errorf("no cluster can be used as configured: %s", strings.Join(reasons, "; "))
}

func (r *readiness) checkCluster(cluster allocator.ClusterStatus) error {
	switch {
	case cluster.State == allocator.StateMisconfigured:
		return errors.New(cluster.LastError)
	case r.localCheck != nil && isLocal(cluster):
		return *r.localErr.Load()
	default:
		return nil
	}
}

// isLocal reports whether a cluster is the local allocator, or a policy that stands for it.
func isLocal(cluster allocator.ClusterStatus) bool {
	return slices.ContainsFunc(cluster.Endpoints, func(e allocator.EndpointStatus) bool { return e.Address == wire.LocalSource })
}

func (r *readiness) checkLocal(ctx context.Context) error {
	if r.localCheck == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, localCheckTimeout)
	defer cancel()
	err := r.localCheck(ctx)
	r.localErr.Store(&err)
	return err
}

// await returns once the server is ready or ctx has ended. It logs each new reason for the wait.
func (r *readiness) await(ctx context.Context) {
	var logged string
	for {
		localErr := r.checkLocal(ctx)
		err := r.check()
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			if localErr != nil {
				r.logger.Warn("the local allocator cannot be used as configured", "error", localErr)
			}
			r.logger.Info("ready")
			return
		}
		if err.Error() != logged {
			logged = err.Error()
			r.logger.Warn("not ready", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(readinessInterval):
		}
	}
}

func (r *readiness) beginStop() {
	r.stopping.Store(true)
	r.grpcHealth.Shutdown()
}

func (r *readiness) setGRPCHealth(state grpc_health_v1.HealthCheckResponse_ServingStatus) {
	r.grpcHealth.SetServingStatus("", state)
	r.grpcHealth.SetServingStatus(allocationpb.ServiceName, state)
	r.grpcHealth.SetServingStatus(allocationpb.KeyServiceName, state)
}

// ServeHTTP answers the health port.
func (r *readiness) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path != "/live" && req.URL.Path != "/ready" {
		http.NotFound(w, req)
		return
	}
	if req.URL.Path == "/ready" {
		if err := r.check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	_, _ = io.WriteString(w, "ok\n")
}
