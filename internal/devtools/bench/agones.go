package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// takenLabel is on every server that the benchmark took, so that they can be deleted.
const takenLabel = "bench"

// agones is a running allocator, and the fleet to take servers from.
type agones struct {
	endpoint  string
	secretDir string
	namespace string
	fleet     string
	// multiCluster has the allocator route each request by its own policies.
	multiCluster bool
}

func (a *agones) addFlags(flags *flag.FlagSet) {
	flags.StringVar(&a.endpoint, "endpoint", "", "`host:port` of an allocator, or of its load balancer")
	flags.StringVar(&a.secretDir, "secret", "", "`folder` with tls.crt, tls.key and ca.crt for calling it")
	flags.StringVar(&a.namespace, "namespace", "default", "namespace of the requests")
	flags.StringVar(&a.fleet, "fleet", "", "`name` of the fleet whose servers are taken")
	flags.BoolVar(&a.multiCluster, "multi-cluster", false, "set multiClusterSetting.enabled, to measure the allocator's own routing")
}

func (a agones) validate() error {
	if a.endpoint == "" || a.secretDir == "" || a.fleet == "" {
		return errors.New("-endpoint, -secret and -fleet are needed")
	}
	return nil
}

// agonesRoute is a number of clients of one kind, which share the load.
type agonesRoute struct {
	name    string
	clients int
	connect func(agones, context.Context) (allocationpb.AllocationServiceClient, io.Closer, error)
}

// The first route is the one that the others are compared with.
var agonesRoutes = []agonesRoute{
	{"direct", 1, agones.connectDirect},
	{"one router", 1, agones.connectRouter},
	{"three direct", 3, agones.connectDirect},
	{"three routers", 3, agones.connectRouter},
}

func (a agones) connectDirect(context.Context) (allocationpb.AllocationServiceClient, io.Closer, error) {
	secret, err := readSecret(a.secretDir)
	if err != nil {
		return nil, nil, fmt.Errorf("-secret: %w", err)
	}
	conn, err := rig.Dial(a.endpoint, secret)
	return allocationpb.NewAllocationServiceClient(conn), conn, err
}

func (a agones) connectRouter(ctx context.Context) (allocationpb.AllocationServiceClient, io.Closer, error) {
	router, err := a.newRouter(ctx)
	return router, router, err
}

func (a agones) newRouter(ctx context.Context) (*allocator.Router, error) {
	policies := policy.Static(policy.Policy{
		Name:            "agones",
		Namespace:       a.namespace,
		TargetNamespace: a.namespace,
		Weight:          1,
		Endpoints:       []string{a.endpoint},
		SecretName:      "client",
		TLS:             policy.TLS{ChainOnly: true}, // the chart's certificate has no names
	})
	return allocator.New(ctx, policies, mtls.Dir(a.secretDir), allocator.WithLogger(slog.New(slog.DiscardHandler)))
}

func allocate(ctx context.Context, client allocationpb.AllocationServiceClient, req *allocationpb.AllocationRequest) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := client.Allocate(ctx, req)
	if err == nil && reply.GetGameServerName() == "" {
		return errors.New("the reply has no server")
	}
	return err
}

func (a agones) request() *allocationpb.AllocationRequest {
	return &allocationpb.AllocationRequest{
		Namespace:           a.namespace,
		MultiClusterSetting: &allocationpb.MultiClusterSetting{Enabled: a.multiCluster},
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": a.fleet}}},
		Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{takenLabel: "true"}},
	}
}

// runCommand runs the shell command that the flag of that name gave.
func runCommand(ctx context.Context, flagName, command string) error {
	output, err := exec.CommandContext(ctx, "sh", "-c", command).CombinedOutput()
	if err != nil {
		return fmt.Errorf("-%s: %w: %s", flagName, err, output)
	}
	return nil
}

func readSecret(dir string) (mtls.Secret, error) {
	certificate, certificateErr := os.ReadFile(filepath.Join(dir, "tls.crt"))
	key, keyErr := os.ReadFile(filepath.Join(dir, "tls.key"))
	ca, caErr := os.ReadFile(filepath.Join(dir, "ca.crt"))
	return mtls.Secret{Certificate: certificate, Key: key, CA: ca}, errors.Join(certificateErr, keyErr, caErr)
}
