package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// fleetRoute is one way to the servers of a benchFleet. Its processes run only during its turn.
type fleetRoute struct {
	name    string
	connect func(context.Context) (*link, error)
}

// link is the clients of a route, which share the load. Bare writes have none.
type link struct {
	clients  []allocationpb.AllocationServiceClient
	servers  []*rig.Server
	cleanups []func() error
}

func (l *link) isBare() bool { return len(l.clients) == 0 }

func (l *link) allocate(ctx context.Context, turn int, req *allocationpb.AllocationRequest) error {
	return allocate(ctx, l.clients[turn%len(l.clients)], req)
}

func (l *link) close() {
	for _, cleanup := range slices.Backward(l.cleanups) {
		_ = cleanup() // the figures have been taken
	}
}

// routes begins with the one that the others are compared with.
func (m *inProcess) routes() []fleetRoute {
	routes := []fleetRoute{
		{"bare writes", func(context.Context) (*link, error) { return &link{}, nil }},
		{"one replica", func(ctx context.Context) (*link, error) { return m.connectReplicas(ctx, 1, m.kubeconfig) }},
		{"three replicas", func(ctx context.Context) (*link, error) { return m.connectReplicas(ctx, 3, m.kubeconfig) }},
		{"a router in front", m.connectRouter},
	}
	for _, rival := range m.rivals {
		name, address, _ := strings.Cut(rival, "=")
		routes = append(routes, fleetRoute{name, func(ctx context.Context) (*link, error) {
			client, conn, err := agones{endpoint: address, secretDir: m.secretDir}.connectDirect(ctx)
			if err != nil {
				return nil, err
			}
			return m.warm(ctx, &link{clients: []allocationpb.AllocationServiceClient{client}, cleanups: []func() error{conn.Close}})
		}})
	}
	return routes
}

// connectReplicas starts servers that have gRPC and REST on one port, as they are shipped.
func (m *inProcess) connectReplicas(ctx context.Context, replicas int, kubeconfig string) (*link, error) {
	l := &link{}
	for range replicas {
		command := m.rig.ServerCommand("--local-in-process", "--local-namespaces="+m.fleet.namespace, "--kubeconfig="+kubeconfig)
		command.Args = slices.DeleteFunc(command.Args, func(arg string) bool { return strings.HasPrefix(arg, "--policies=") })
		server, err := rig.Start(command, func(rig.LogLine) {})
		if err != nil {
			l.close()
			return nil, err
		}
		l.servers = append(l.servers, server)
		l.cleanups = append(l.cleanups, server.Stop)
		conn, err := rig.Dial(server.Address, m.rig.Client())
		if err != nil {
			l.close()
			return nil, err
		}
		l.clients = append(l.clients, allocationpb.NewAllocationServiceClient(conn))
		l.cleanups = append(l.cleanups, conn.Close)
	}
	return m.warm(ctx, l)
}

// connectRouter puts a Router before three replicas, which are the endpoints of its one policy.
func (m *inProcess) connectRouter(ctx context.Context) (*link, error) {
	l, err := m.connectReplicas(ctx, 3, m.kubeconfig)
	if err != nil {
		return nil, err
	}
	here := policy.Policy{Name: "here", Namespace: m.fleet.namespace, TargetNamespace: m.fleet.namespace, Weight: 1, SecretName: "client"}
	for _, server := range l.servers {
		here.Endpoints = append(here.Endpoints, server.Address)
	}
	router, err := allocator.New(ctx, policy.Static(here), mtls.Static(m.rig.Client()), allocator.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		l.close()
		return nil, err
	}
	l.clients = []allocationpb.AllocationServiceClient{router}
	l.cleanups = append(l.cleanups, router.Close)
	return m.warm(ctx, l)
}

// warm pays for the handshakes, with a request that matches nothing. It closes l if that fails.
func (m *inProcess) warm(ctx context.Context, l *link) (*link, error) {
	for turn := range l.clients {
		err := l.allocate(ctx, turn, agones{namespace: m.fleet.namespace, fleet: "none"}.request())
		if !errors.Is(err, allocator.ErrNoCapacity) && !strings.Contains(fmt.Sprint(err), wire.NoServerMessage) {
			l.close()
			return nil, fmt.Errorf("the first call did not get \"no server\": %w", err)
		}
	}
	return l, nil
}
