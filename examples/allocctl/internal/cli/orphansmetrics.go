package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/orphans"
)

// countInterval is how often the marked servers are listed, and how long past --min-age one may take to go.
const countInterval = time.Minute

// serveReaperMetrics counts the servers that should have been deleted by now, until stop is called.
// It lists them by itself, so that the count also shows a watch that has gone wrong.
func serveReaperMetrics(ctx context.Context, address string, clusters []*orphans.Cluster, minAge time.Duration) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics-address: %w", err)
	}
	labels := []string{"allocrouter_context"}
	overdue := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "allocrouter_reaper_overdue_servers", Help: "Marked game servers that should have been deleted by now.",
	}, labels)
	up := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "allocrouter_reaper_cluster_up", Help: "1 while the game servers of every namespace can be listed.",
	}, labels)
	registry := prometheus.NewRegistry()
	registry.MustRegister(overdue, up)
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadTimeout: 10 * time.Second}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) }) // Prometheus reports a port that does not answer
	for _, cluster := range clusters {
		running.Go(func() {
			countOverdue(ctx, cluster, minAge, overdue.WithLabelValues(cluster.Context), up.WithLabelValues(cluster.Context))
		})
	}
	return func() {
		cancel()
		server.Close()
		running.Wait()
	}, nil
}

func countOverdue(ctx context.Context, cluster *orphans.Cluster, minAge time.Duration, overdue, up prometheus.Gauge) {
	for {
		marked, err := cluster.Marked(ctx)
		count := 0
		for _, server := range marked {
			if server.State == "Allocated" && time.Since(server.LastAllocated) > minAge+countInterval {
				count++
			}
		}
		overdue.Set(float64(count))
		if err == nil {
			up.Set(1)
		} else {
			up.Set(0)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(countInterval):
		}
	}
}
