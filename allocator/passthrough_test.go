package allocator_test

import (
	"context"
	"log/slog"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// asServer is what package server adds to a call that came over gRPC.
var asServer = wire.Option{Apply: func(o *wire.Options) { o.PassThrough = true }}

// loopbackRouter has no dial option, since any would have every reply decoded.
func loopbackRouter(t *testing.T, cluster *allocatortest.Cluster, opts ...allocator.Option) *allocator.Router {
	opts = append(opts, allocator.WithLogger(slog.New(slog.DiscardHandler)))
	router, err := allocator.New(t.Context(), policy.Static(cluster.Policy(1, 1)), allocatortest.Secrets(cluster), opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { router.Close() })
	return router
}

// received returns a reply as a client of the server would decode it.
func received(t *testing.T, got answer) *reply {
	t.Helper()
	if got.err != nil {
		t.Fatal(got.err)
	}
	encoded, err := proto.Marshal(got.server)
	decoded := new(reply)
	if err != nil || proto.Unmarshal(encoded, decoded) != nil {
		t.Fatalf("%v does not survive the wire: %v", got.server, err)
	}
	return decoded
}

func TestAReplyIsWholeWhetherItIsDecodedOrNot(t *testing.T) {
	var tap tap
	sent := make(chan *reply, 1)
	tap.run(func(_ *request, serve func() (any, error)) (any, error) {
		served, err := serve()
		withUnknownField(served.(*reply))
		sent <- proto.CloneOf(served.(*reply))
		return served, err
	})
	cluster := allocatortest.New(t, "a", allocatortest.WithServers(10), tap.option())
	router := loopbackRouter(t, cluster)
	for name, row := range map[string]struct {
		opts    []grpc.CallOption
		decoded bool
	}{
		"the server":              {[]grpc.CallOption{asServer}, false},
		"the server, with a key":  {[]grpc.CallOption{asServer, key("one")}, false},
		"the library":             {nil, true},
		"the library, with a key": {[]grpc.CallOption{key("two")}, true},
	} {
		got := ask(t.Context(), router, &request{}, row.opts...)
		expected := <-sent
		expected.Source = got.Endpoint
		want(t, name+": the client's reply is the cluster's", proto.Equal(received(t, got), expected), true)
		want(t, name+": decoded", proto.Equal(got.server, expected), row.decoded)
	}
	found, err := router.Find(t.Context(), "", "one")
	if err != nil || len(found.Server.GetPorts()) != 1 {
		t.Errorf("the key remembers %v, %v", found.Server, err)
	}
}

func TestAnUndecodedReplyDoesNotHideStaleLabels(t *testing.T) {
	for _, label := range []string{"allocrouter/orphan", "allocrouter/key"} {
		cluster := allocatortest.New(t, "a", allocatortest.WithServers(0))
		cluster.AddServers(1, allocatortest.GameServer{Labels: map[string]string{label: "stale"}})
		got := received(t, ask(t.Context(), loopbackRouter(t, cluster), &request{}, asServer))
		want(t, label+" in the reply", got.GetMetadata().GetLabels()[label], "")
		want(t, label+" in the cluster", cluster.Allocated()[0].Labels[label], "")
	}
}

func TestAnOrphansServerIsDecoded(t *testing.T) {
	orphans := make(chan allocator.Orphan, 1)
	router := loopbackRouter(t, allocatortest.New(t, "a", allocatortest.WithServers(1)),
		allocator.WithoutLabels(), allocator.WithOrphanHandler(func(orphan allocator.Orphan) { orphans <- orphan }))
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	got := ask(ctx, router, &request{}, asServer, grpc.OnFinish(func(error) { leave() }))
	if got.err == nil {
		t.Fatal("a caller who had left was served")
	}
	want(t, "ports", len((<-orphans).Server.GetPorts()), 1)
}

func TestAnInterceptorSeesADecodedReply(t *testing.T) {
	ports := 0
	look := func(ctx context.Context, method string, req, got any, cc *grpc.ClientConn, do grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := do(ctx, method, req, got, cc, opts...)
		if server, ok := got.(*reply); ok {
			ports = len(server.GetPorts())
		}
		return err
	}
	cluster := allocatortest.New(t, "a", allocatortest.WithServers(1))
	router := loopbackRouter(t, cluster, allocator.WithDialOptions(grpc.WithChainUnaryInterceptor(look)))
	received(t, ask(t.Context(), router, &request{}, asServer))
	want(t, "ports", ports, 1)
}

func TestDeprecatedFormsGoOnlyToAClusterThatMayNeedThem(t *testing.T) {
	for version, needsThem := range map[string]bool{"1.32": true, "1.33": false} {
		inWorld(t, func(w *world) {
			var tap tap
			w.cluster("a", allocatortest.WithVersion(version), tap.option())
			router := w.router()
			for _, expected := range []bool{true, needsThem} {
				w.wantServed(ask(w.Context(), router, fromFleet("arena")), "a", 0)
				seen, _ := tap.last()
				want(w, version+": the old selector", seen.GetRequiredGameServerSelector() != nil, expected)
				want(w, version+": the old patch", seen.GetMetaPatch() != nil, expected)
			}
		})
	}
}
