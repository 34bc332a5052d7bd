package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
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
	policies := policy.Static(policy.Policy{
		Name:            "agones",
		Namespace:       a.namespace,
		TargetNamespace: a.namespace,
		Weight:          1,
		Endpoints:       []string{a.endpoint},
		SecretName:      "client",
		TLS:             policy.TLS{ChainOnly: true}, // the chart's certificate has no names
	})
	router, err := allocator.New(ctx, policies, mtls.Dir(a.secretDir), allocator.WithLogger(slog.New(slog.DiscardHandler)))
	return router, router, err
}

func (a agones) allocate(ctx context.Context, client allocationpb.AllocationServiceClient) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := client.Allocate(ctx, &allocationpb.AllocationRequest{
		Namespace:           a.namespace,
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": a.fleet}}},
		Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{takenLabel: "true"}},
	})
	if err == nil && reply.GetGameServerName() == "" {
		return errors.New("the reply has no server")
	}
	return err
}

func readSecret(dir string) (mtls.Secret, error) {
	certificate, certificateErr := os.ReadFile(filepath.Join(dir, "tls.crt"))
	key, keyErr := os.ReadFile(filepath.Join(dir, "tls.key"))
	ca, caErr := os.ReadFile(filepath.Join(dir, "ca.crt"))
	return mtls.Secret{Certificate: certificate, Key: key, CA: ca}, errors.Join(certificateErr, keyErr, caErr)
}
