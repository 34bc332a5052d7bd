package server_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// echoCluster answers with the namespace and the scope that it was asked under.
type echoCluster struct {
	// padding is the length of the fleet's name in each update.
	padding  int
	watching atomic.Int32
}

func echo(ctx context.Context, ref *allocationpb.AllocationRef) (*allocationpb.AllocationStatus, error) {
	reply := &allocationpb.AllocationResponse{NodeName: ref.GetNamespace(), Source: wire.ScopeOf(ctx)}
	return &allocationpb.AllocationStatus{Server: reply}, nil
}

func (*echoCluster) Inspect(ctx context.Context, req *allocationpb.InspectRequest) (*allocationpb.AllocationStatus, error) {
	return echo(ctx, req.GetAllocation())
}

func (*echoCluster) GiveBack(ctx context.Context, req *allocationpb.GiveBackRequest) (*allocationpb.AllocationStatus, error) {
	return echo(ctx, req.GetAllocation())
}

func (e *echoCluster) Watch(ctx context.Context, _ *allocationpb.WatchRequest, send func(*allocationpb.CapacityUpdate) error) error {
	e.watching.Add(1)
	defer e.watching.Add(-1)
	for {
		if err := send(&allocationpb.CapacityUpdate{Removed: []string{strings.Repeat("x", e.padding)}}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Second):
		}
	}
}

// watch returns where the stream's error comes.
func (c *client) watch(namespace string) <-chan error {
	ended := make(chan error, 1)
	go func() {
		req := &allocationpb.WatchRequest{Namespace: namespace}
		ended <- allocationpb.NewClusterServiceClient(c.conn).Watch(c.Context(), req, func(*allocationpb.CapacityUpdate) error { return nil })
	}()
	synctest.Wait()
	return ended
}

func TestClusterServiceHasTheCallersScopeAndGrants(t *testing.T) {
	onEachLayout(t, func(w *world) {
		scopeOf := func(name string) string {
			cluster := allocationpb.NewClusterServiceClient(w.named(name).conn)
			ref := &allocationpb.AllocationRef{Attempt: "a"}
			inspected, err := cluster.Inspect(w.Context(), &allocationpb.InspectRequest{Allocation: ref})
			w.must(err)
			given, err := cluster.GiveBack(w.Context(), &allocationpb.GiveBackRequest{Allocation: ref})
			w.must(err)
			scope := inspected.GetServer().GetSource()
			if scope == "" || scope != given.GetServer().GetSource() || given.GetServer().GetNodeName() != "default" {
				w.Errorf("%s got %v and %v", name, inspected, given)
			}
			return scope
		}
		if scopeOf("hub-1") != scopeOf("hub-2") || scopeOf("hub-1") == scopeOf("arena") || scopeOf("arena") == scopeOf("racing") {
			w.Error("the routers, and they alone, must share a scope")
		}

		c := w.named("hub-1")
		cluster, elsewhere := allocationpb.NewClusterServiceClient(c.conn), &allocationpb.AllocationRef{Namespace: "other"}
		_, err := cluster.Inspect(w.Context(), &allocationpb.InspectRequest{Allocation: elsewhere})
		w.expectCode(err, codes.PermissionDenied)
		_, err = cluster.GiveBack(w.Context(), &allocationpb.GiveBackRequest{Allocation: elsewhere})
		w.expectCode(err, codes.PermissionDenied)
		w.expectCode(<-c.watch("other"), codes.PermissionDenied)
		_, err = cluster.GiveBack(w.Context(), &allocationpb.GiveBackRequest{})
		w.expectCode(err, codes.InvalidArgument)
	}, server.WithClusterService(new(echoCluster)), server.WithGrant("default", "studio.crt"),
		server.WithRouters("studio.crt/hub-1", "studio.crt/hub-2"))
}

func TestWithoutAClusterServiceItIsUnimplemented(t *testing.T) {
	onEachLayout(t, func(w *world) { w.expectCode(<-w.named("hub").watch(""), codes.Unimplemented) })
}

func TestAWatchLastsUntilRevocationOrTheStop(t *testing.T) {
	cluster := new(echoCluster)
	onEachLayout(t, func(w *world) {
		leaver, stayer := w.named("leaver").watch(""), w.named("stayer").watch("")
		time.Sleep(10*time.Minute + time.Second)
		w.expect(w.named("caller").post(w.named("caller").h2, nil), "200 OK") // the one call in flight that is allowed
		if n := cluster.watching.Load(); n != 2 {
			w.Fatalf("%d watches are open", n)
		}

		began := time.Now()
		w.write("ca/gone.deny", []byte("leaver"))
		w.expectCode(<-leaver, codes.Unauthenticated)
		w.stop()
		w.expectReason(<-stayer, wire.Closed)
		if took := time.Since(began); took > 3*time.Second {
			w.Errorf("the two ends took %v", took)
		}
	}, server.WithClusterService(cluster), server.WithLimits(1, 1))
}

func TestWatchesAreBounded(t *testing.T) {
	runWorld(t, twoPorts, func(w *world) {
		for i := range 4 {
			c := w.named(fmt.Sprint("router-", i))
			for range 512 {
				c.watch("")
			}
			w.expect(fmt.Sprint(<-c.watch("")), "is at its limit of 512 watches")
		}
		w.expect(fmt.Sprint(<-w.named("last").watch("")), "its limit of 2048 watches")
	}, []server.Option{server.WithClusterService(new(echoCluster))})
}

func TestAWatchThatIsNotReadIsEnded(t *testing.T) {
	cluster := &echoCluster{padding: 1 << 20}
	onEachLayout(t, func(w *world) {
		stream, err := w.named("stalled").conn.NewStream(w.Context(), &grpc.StreamDesc{ServerStreams: true}, allocationpb.WatchMethod)
		w.must(err)
		w.must(stream.SendMsg(&allocationpb.WatchRequest{}))
		time.Sleep(time.Second)
		if cluster.watching.Load() != 1 {
			w.Fatal("it did not begin")
		}
		time.Sleep(time.Minute)
		if cluster.watching.Load() != 0 {
			w.Error("it is still open")
		}
	}, server.WithClusterService(cluster))
}
