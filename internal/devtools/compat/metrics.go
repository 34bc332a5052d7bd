package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// runtimeMetrics stand for all those of Go and of the process, whose names are Prometheus' to choose.
var runtimeMetrics = []string{"go_goroutines", "process_cpu_seconds_total"}

// observeMetrics causes a failover, an ejection and an orphan first, because a counter is not published until it has counted.
func (p serverProbe) observeMetrics(ctx context.Context) {
	p.client.overGRPC(ctx, preferHeader, downCluster)
	p.client.overGRPC(ctx, preferHeader, lossyCluster)
	p.clusters.healed.Store(true)

	// The orphan is found in the background. If its metric never comes, it is reported as gone.
	rig.Await(ctx, time.Minute, func() bool {
		p.scrape()
		return p.found["metric allocrouter_orphans_total counter"]
	})
}

func (p serverProbe) scrape() {
	families, _ := p.server.Metrics() // if this fails, every metric is reported as gone
	for name, family := range families {
		if !strings.HasPrefix(name, "allocrouter_") && !slices.Contains(runtimeMetrics, name) {
			continue
		}
		p.found.add("metric", name, strings.ToLower(family.GetType().String()))
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				p.found.add("attribute", name, label.GetName())
			}
		}
	}
}
