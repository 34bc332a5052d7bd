package conformance_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

const directRole = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: direct}
rules:
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: direct}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: direct}
subjects: [{kind: ServiceAccount, name: direct, namespace: allocrouter}]
`

var (
	grantDirect sync.Once
	directToken string
)

// directAccount returns the configuration of a service account that may allocate in the test's own control plane.
func directAccount(t *testing.T) *rest.Config {
	cluster := controlplane.Shared(t)
	grantDirect.Do(func() {
		directToken = cluster.ServiceAccountToken(t, "direct")
		cluster.Apply(t, []byte(directRole))
	})
	return cluster.Config(directToken)
}

func startDirect(t *testing.T, config *rest.Config, namespaces ...string) *direct.Allocator {
	t.Helper()
	allocator, err := direct.New(config, namespaces, direct.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { allocator.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), controlplane.Timeout)
	defer cancel()
	if err := allocator.WaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	return allocator
}

// allocateOnly serves Agones' one method, so routers take it for Agones.
type allocateOnly struct{ allocator *direct.Allocator }

func (a allocateOnly) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	return a.allocator.Allocate(ctx, req)
}

// inProcess points s at our own allocator, on a real API server and behind mTLS.
func inProcess(s *scene) {
	stored := controlplane.Shared(s).GameServers(s)
	s.namespace = stored.Namespace
	s.noServerCode = codes.ResourceExhausted
	s.serve(allocateOnly{startDirect(s.T, directAccount(s.T), s.namespace, "conformance-absent")})
	s.create = func(servers []gameServer) {
		var resources []controlplane.GameServer
		for i, gs := range servers {
			resources = append(resources, resourceOf(fmt.Sprintf("gs-%03d", i), gs))
		}
		sentinel := labels{sentinelLabel: s.id}
		stored.Create(resources...)
		stored.Create(resourceOf("sentinel", gameServer{Labels: sentinel}))
		s.awaitSentinel(sentinel)
	}
	s.servers = func() (servers []gameServer) {
		for _, resource := range stored.List() {
			if resource.Labels[sceneLabel] == s.id {
				servers = append(servers, serverOf(resource))
			}
		}
		return servers
	}
}

func (s *scene) serve(allocator allocationpb.AllocationServiceServer) {
	ca := pki.MustIssue(nil, pki.Spec{Name: "ca"})
	own := pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "allocator", Hosts: []string{"127.0.0.1"}})
	client := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "client"})
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(ca.CertPEM)
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*own.TLS}, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	})))
	allocationpb.RegisterAllocationServiceServer(server, allocator)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	go func() { _ = server.Serve(listener) }() // until Stop
	s.Cleanup(server.Stop)
	s.endpoint = listener.Addr().String()
	s.secret = mtls.Secret{Certificate: client.CertPEM, Key: client.KeyPEM, CA: ca.CertPEM}
}
