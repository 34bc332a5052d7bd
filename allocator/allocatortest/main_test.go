package allocatortest_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/mtls"
)

// What the fake answers is tested in internal/devtools/conformance, by the tests that
// also run against Agones. The tests here are about what only the fake does.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a cluster, and the dial options that reach it.
type fixture struct {
	*allocatortest.Cluster
	dialOptions []grpc.DialOption
}

// inBubble runs test on fake time, once for each shape of server.
func inBubble(t *testing.T, test func(*testing.T, fixture), opts ...allocatortest.Option) {
	for name, shape := range map[string]allocatortest.Option{
		"own port":    allocatortest.WithServers(5),
		"shared port": allocatortest.WithSharedPort(),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, inMemory(t, append([]allocatortest.Option{shape, allocatortest.WithServers(5)}, opts...)...))
			})
		})
	}
}

func inMemory(tb testing.TB, opts ...allocatortest.Option) fixture {
	network := allocatortest.NewNetwork()
	cluster := allocatortest.New(tb, "eu", append(opts, allocatortest.WithNetwork(network))...)
	return fixture{cluster, []grpc.DialOption{network.DialOption()}}
}

type client struct{ *grpc.ClientConn }

func (f fixture) dial(tb testing.TB) client { return f.dialAs(tb, f.Secret(), 0) }

func (f fixture) dialAs(tb testing.TB, secret mtls.Secret, endpoint int, opts ...grpc.DialOption) client {
	tb.Helper()
	pair, err := certs.KeyPair(secret.Certificate, secret.Key)
	if err != nil {
		tb.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(f.Policy(0, 1).ServerCA)
	config := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*pair}}
	opts = append(opts, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	conn, err := grpc.NewClient("passthrough:///"+f.Endpoints()[endpoint], append(opts, f.dialOptions...)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { conn.Close() })
	return client{conn}
}

func (c client) send(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	req.Namespace = "default"
	return allocationpb.NewAllocationServiceClient(c).Allocate(ctx, req)
}

// allocate takes a Ready server and labels it with match.
func (c client) allocate(ctx context.Context, match string) error {
	_, err := c.send(ctx, labelling("match", match))
	return err
}

func (c client) lookUp(ctx context.Context, match string) error {
	_, err := c.send(ctx, lookup(match))
	return err
}

func labelling(key, value string) *allocationpb.AllocationRequest {
	return &allocationpb.AllocationRequest{Metadata: &allocationpb.MetaPatch{Labels: map[string]string{key: value}}}
}

func lookup(match string) *allocationpb.AllocationRequest {
	return &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{{
		GameServerState: allocationpb.GameServerSelector_ALLOCATED,
		MatchLabels:     map[string]string{"match": match},
	}}}
}

func (c client) checkHealth(ctx context.Context) error {
	_, err := grpc_health_v1.NewHealthClient(c).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}

func wantCode(tb testing.TB, err error, want codes.Code) {
	tb.Helper()
	if status.Code(err) != want {
		tb.Fatalf("got %v, want code %v", err, want)
	}
}

func (f fixture) wantAllocated(t *testing.T, want int) {
	t.Helper()
	if got := len(f.Allocated()); got != want {
		t.Fatalf("%d servers are allocated, want %d", got, want)
	}
}
