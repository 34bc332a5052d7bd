package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	callEvery = 10 * time.Millisecond
	rowEvery  = 500 * time.Millisecond
)

// traffic allocates one match after another, and prints a row of figures now and then.
type traffic struct {
	router   *allocator.Router
	out      io.Writer
	clusters []allocator.ClusterStatus
	began    time.Time

	served    int
	recovered []string
	failures  []error
}

func newTraffic(router *allocator.Router, out io.Writer) *traffic {
	t := &traffic{router: router, out: out, clusters: router.Status().Clusters, began: time.Now()}
	fmt.Fprint(out, "\n  time")
	for _, cluster := range t.clusters {
		fmt.Fprintf(out, "%10s", cluster.Name)
	}
	fmt.Fprintln(out, "    median   slowest  failed")
	return t
}

func (t *traffic) send(ctx context.Context, span time.Duration, event string) {
	fmt.Fprintln(t.out, "--", event)
	for range span / rowEvery {
		t.row(ctx)
	}
}

func (t *traffic) row(ctx context.Context) {
	var latencies []time.Duration
	servedBy := map[string]int{}
	failedBefore := len(t.failures)
	end := time.Now().Add(rowEvery)
	tick := time.Tick(callEvery)
	for time.Now().Before(end) {
		began := time.Now()
		cluster := t.allocate(ctx)
		latencies = append(latencies, time.Since(began))
		servedBy[cluster]++
		<-tick
	}
	slices.Sort(latencies)
	fmt.Fprintf(t.out, "%5.1fs", time.Since(t.began).Seconds())
	for _, cluster := range t.clusters {
		fmt.Fprintf(t.out, "%9d%%", 100*servedBy[cluster.Name]/len(latencies))
	}
	median := latencies[len(latencies)/2]
	fmt.Fprintf(t.out, "%10s%10s%8d\n", millis(median), millis(slices.Max(latencies)), len(t.failures)-failedBefore)
}

func (t *traffic) allocate(ctx context.Context) (cluster string) {
	var report allocator.Report
	match := fmt.Sprintf("match-%d", t.served+len(t.failures))
	request := &allocationpb.AllocationRequest{Namespace: "default"}
	server, err := t.router.Allocate(ctx, request, allocator.IdempotencyKey(match), allocator.ReportTo(&report))
	if err != nil {
		t.failures = append(t.failures, err)
		return ""
	}
	t.served++
	if last := report.Attempts[len(report.Attempts)-1]; last.Outcome == allocator.OutcomeRecovered {
		t.recovered = append(t.recovered, fmt.Sprintf("%s got %s after %s", match, server.GetGameServerName(), millis(last.Duration)))
	}
	return report.Cluster
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
