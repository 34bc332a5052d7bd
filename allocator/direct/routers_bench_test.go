package direct_test

import (
	"fmt"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	benchRouters = 10
	benchFleets  = 100
)

var discard = slog.New(slog.DiscardHandler)

// serve puts a replica behind an allocator server, in plain text, and returns its address.
func (r *replica) serve() string {
	w := r.world
	local, err := allocator.New(w.Context(), policy.Static(), mtls.Static(), allocator.WithLocal(r.Allocator), allocator.WithLogger(discard))
	w.must(err)
	w.Cleanup(func() { local.Close() })
	api, err := server.New(local, server.WithoutTLS(), server.WithClusterService(r.Allocator), server.WithLogger(discard))
	w.must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	port := grpc.NewServer(grpc.WaitForHandlers(true))
	api.Register(port)
	go func() { _ = port.Serve(listener) }() // until Stop
	w.Cleanup(port.Stop)
	return listener.Addr().String()
}

// routers returns Routers with no store, once each has heard of every fleet.
func (w *world) routers(endpoint string) (routers []*allocator.Router) {
	cluster := policy.Policy{
		Name: "cluster", Namespace: w.Namespace, TargetNamespace: w.Namespace, Weight: 1,
		Endpoints: []string{endpoint}, TLS: policy.TLS{Plaintext: true},
	}
	for range benchRouters {
		router, err := allocator.New(w.Context(), policy.Static(cluster), mtls.Static(), allocator.WithLogger(discard))
		w.must(err)
		w.Cleanup(func() { router.Close() })
		w.eventually("the router knows the fleets", func() bool { return len(router.Status().Capacity) == benchFleets })
		routers = append(routers, router)
	}
	return routers
}

// roomIn asks for the one room of the fleet with that number.
func (w *world) roomIn(fleet int) *allocationpb.AllocationRequest {
	req := w.request(aRoom)
	for _, selector := range req.GetGameServerSelectors() {
		selector.MatchLabels = map[string]string{"agones.dev/fleet": fmt.Sprint("fleet-", fleet%benchFleets)}
	}
	return req
}

// BenchmarkRouters times what 10 routers ask of one replica that has 100 fleets, beside a bare write.
// Each fleet is one server with one room. Every call goes through another router than the last.
func BenchmarkRouters(b *testing.B) {
	servers := controlplane.NewFleet("gs", benchFleets)
	for i := range servers {
		servers[i].Labels = map[string]string{"agones.dev/fleet": fmt.Sprint("fleet-", i)}
		servers[i].Status.Counters = map[string]counter{"rooms": {Capacity: 1}}
	}
	w := newWorld(b, servers...)
	routers := w.routers(w.replica().serve())
	times := map[string][]time.Duration{}
	timed := func(name string, step func() error) {
		began := time.Now()
		w.must(step())
		times[name] = append(times[name], time.Since(began))
	}
	for i := 0; b.Loop(); i++ {
		router := func(step int) *allocator.Router { return routers[(i+step)%len(routers)] }
		name := servers[i%benchFleets].Name
		waitFor := func(key string) <-chan error {
			served := make(chan error, 1)
			go func() {
				_, err := router(2).Allocate(b.Context(), w.roomIn(i), allocator.IdempotencyKey(key), allocator.WaitForCapacity(time.Minute))
				served <- err
			}()
			time.Sleep(100 * time.Millisecond) // it has been refused by then, and waits
			return served
		}
		key, next := fmt.Sprint("match-", i), fmt.Sprint("next-", i)

		timed("write", func() error { return w.TryPatch(name, `{"status": {"state": "Reserved"}}`) })
		served := waitFor(key)
		timed("wake-ready", func() error {
			w.Patch(name, `{"status": {"state": "Ready"}}`)
			return <-served
		})
		timed("find", func() error {
			_, err := router(0).Find(b.Context(), w.Namespace, key)
			return err
		})
		served = waitFor(next)
		timed("wake-room", func() error {
			w.must(router(1).Release(b.Context(), allocator.ByKey(w.Namespace, key)))
			return <-served
		})
		time.Sleep(20 * time.Millisecond) // for that allocation to reach the routers
		timed("release", func() error { return router(3).Release(b.Context(), allocator.ByKey(w.Namespace, next)) })
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range times {
		slices.Sort(took)
		b.ReportMetric(took[len(took)/2].Seconds()*1000, name+"-p50-ms")
		b.ReportMetric(took[len(took)*99/100].Seconds()*1000, name+"-p99-ms")
	}
}
