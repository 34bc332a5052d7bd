package transport_test

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/tap"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/transport"
)

// serveHealth returns its address, and a function that lists each call so far with its token.
func serveHealth(t *testing.T, opts ...grpc.ServerOption) (address string, calls func() []string) {
	var mu sync.Mutex
	var seen []string
	server := grpc.NewServer(append(opts, grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, info.FullMethodName+" "+strings.Join(info.Header["authorization"], ","))
		return ctx, nil
	}))...)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Compact(slices.Sorted(slices.Values(seen)))
	}
}

func TestATokenGoesWithHealthChecksCallsAndStreams(t *testing.T) {
	own := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}})
	address, calls := serveHealth(t, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{*own.TLS}})))
	config, err := mtls.ClientConfig{CA: own.CertPEM}.TLS()
	if err != nil {
		t.Fatal(err)
	}
	pool := transport.NewPool(transport.Config{})
	defer pool.Close()
	endpoint := pool.Endpoint(transport.Target{Address: address, TLS: config, Token: "ours"}, nil)
	err = endpoint.Call(t.Context(), 0, grpc_health_v1.Health_List_FullMethodName,
		new(grpc_health_v1.HealthListRequest), new(grpc_health_v1.HealthListResponse))
	if err != nil {
		t.Fatal(err)
	}
	err = endpoint.CallOptional(t.Context(), 0, func(conn grpc.ClientConnInterface) error {
		stream, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), new(grpc_health_v1.HealthCheckRequest))
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	})
	const service = "/grpc.health.v1.Health/"
	want := []string{service + "Check Bearer ours", service + "List Bearer ours", service + "Watch Bearer ours"}
	if err != nil || !slices.Equal(calls(), want) {
		t.Errorf("the server saw %q: %v", calls(), err)
	}
}

func TestATokenIsNeverSentInPlainText(t *testing.T) {
	address, calls := serveHealth(t)
	_, err := transport.Check(t.Context(), transport.Target{Address: address, Plaintext: true, Token: "ours"})
	if err == nil || len(calls()) > 0 {
		t.Errorf("the server saw %q: %v", calls(), err)
	}
}
