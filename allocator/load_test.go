package allocator_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// BenchmarkLoad goes from a file to a ready router. Each policy has a comment,
// a serverCa and an endpoint of its own. kept-B is the heap that the router holds.
func BenchmarkLoad(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			network := allocatortest.NewNetwork()
			cluster := allocatortest.New(b, "a", allocatortest.WithNetwork(network))
			text := bytes.NewBuffer(render.Secret(cluster.Secret()))
			for i := range count {
				p := cluster.Policy(int32(i%10), 100)
				p.Name, p.ClusterName, p.ServerCA = fmt.Sprint("p", i), "", cluster.Secret().CA
				p.Endpoints = []string{p.Name + ".test"}
				fmt.Fprintf(text, "# Cluster %d\n%s", i, render.Policy(p))
			}
			path := filepath.Join(b.TempDir(), "policies.yaml")
			if err := os.WriteFile(path, text.Bytes(), 0o600); err != nil {
				b.Fatal(err)
			}
			load := func() *allocator.Router {
				// A pool of one, so that what is measured is not the dialling.
				router, err := allocator.New(b.Context(), policy.Files(path), mtls.Manifests(path), allocator.WithPoolSize(1, 1),
					allocator.WithDialOptions(network.DialOption()), allocator.WithLogger(slog.New(slog.DiscardHandler)))
				if err != nil {
					b.Fatal(err)
				}
				return router
			}
			before := liveHeap()
			router := load()
			kept := liveHeap() - before
			if status := router.Status(); len(status.Problems) > 0 {
				b.Fatal(status.Problems[0])
			}
			router.Close()

			b.ReportAllocs()
			for b.Loop() {
				load().Close()
			}
			b.ReportMetric(kept, "kept-B")
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
