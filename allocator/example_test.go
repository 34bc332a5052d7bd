package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// startTwoRegions stands in for real policies: "eu" is preferred, "us" is the
// fallback, and each has one game server.
func startTwoRegions(opts ...allocator.Option) (router *allocator.Router, eu *allocatortest.Cluster, stop func()) {
	var clusters []*allocatortest.Cluster
	var policies []policy.Policy
	for priority, region := range []string{"eu", "us"} {
		cluster, err := allocatortest.Start(region, allocatortest.WithServers(1))
		if err != nil {
			log.Fatal(err)
		}
		p := cluster.Policy(int32(priority), 100)
		p.Labels = map[string]string{"region": region}
		clusters, policies = append(clusters, cluster), append(policies, p)
	}
	router, err := allocator.New(context.Background(), policy.Static(policies...), allocatortest.Secrets(clusters...), opts...)
	if err != nil {
		log.Fatal(err)
	}
	return router, clusters[0], func() {
		router.Close()
		clusters[0].Close()
		clusters[1].Close()
	}
}

func ExampleRouter_Allocate() {
	router, _, stop := startTwoRegions()
	defer stop()

	for range 3 {
		gs, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{Namespace: "default"})
		switch {
		case err == nil:
			fmt.Println("play on", gs.GetGameServerName())
		case errors.Is(err, allocator.ErrNoCapacity):
			fmt.Println("every cluster is full: requeue the match")
		default:
			fmt.Println(err)
		}
	}
	// Output:
	// play on eu-1
	// play on us-1
	// every cluster is full: requeue the match
}

func ExampleIdempotencyKey() {
	router, _, stop := startTwoRegions()
	defer stop()

	for range 2 {
		gs, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{}, allocator.IdempotencyKey("match-42"))
		fmt.Println(gs.GetGameServerName(), err)
	}
	// Output:
	// eu-1 <nil>
	// eu-1 <nil>
}

func ExampleReportTo() {
	router, eu, stop := startTwoRegions()
	defer stop()
	eu.SetFull(true)

	var report allocator.Report
	if _, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{}, allocator.ReportTo(&report)); err != nil {
		fmt.Println(err)
	}
	for _, attempt := range report.Attempts {
		fmt.Println(attempt.Cluster, attempt.Outcome)
	}
	// Output:
	// eu no_capacity
	// us allocated
}

func ExampleRegionsByLatency() {
	router, _, stop := startTwoRegions()
	defer stop()

	const ms = time.Millisecond
	regions := allocator.RegionsByLatency([]map[string]time.Duration{
		{"eu": 20 * ms, "us": 90 * ms, "asia": 210 * ms},
		{"eu": 140 * ms, "us": 40 * ms, "asia": 120 * ms},
	}, 150*ms)

	var report allocator.Report
	_, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{},
		allocator.Prefer(allocator.Preference{Label: "region", Values: regions, Only: true}), allocator.ReportTo(&report))
	fmt.Println(regions, report.Cluster, report.Choice, err)
	// Output: [us eu] us 1 <nil>
}

func ExampleWithOrphanHandler() {
	orphans := make(chan allocator.Orphan, 1)
	router, eu, stop := startTwoRegions(allocator.WithOrphanHandler(func(orphan allocator.Orphan) { orphans <- orphan }))
	defer stop()

	// The caller leaves after the cluster has taken a server, and before it answers.
	eu.SetDelay(time.Minute)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, err := router.Allocate(ctx, &allocationpb.AllocationRequest{})
	fmt.Println(errors.Is(err, allocator.ErrOutcomeUnknown))
	eu.SetDelay(0)

	orphan := <-orphans
	fmt.Println(orphan.Server.GetGameServerName(), orphan.State)
	// Output:
	// true
	// eu-1 marked
}

func ExampleWaitForCapacity() {
	router, eu, stop := startTwoRegions()
	defer stop()
	eu.SetFull(true)
	time.AfterFunc(100*time.Millisecond, func() { eu.SetFull(false) })

	gs, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{},
		allocator.InCluster("eu"), allocator.WaitForCapacity(time.Minute))
	fmt.Println(gs.GetGameServerName(), err)
	// Output: eu-1 <nil>
}

func ExampleWithinLatency() {
	router, _, stop := startTwoRegions()
	defer stop()

	// Both regions are close enough, so the policies' priority decides, and not the lower ping.
	const ms = time.Millisecond
	var report allocator.Report
	_, err := router.Allocate(context.Background(), &allocationpb.AllocationRequest{},
		allocator.WithinLatency(allocator.Latency{
			Label: "region",
			Pings: []map[string]time.Duration{{"eu": 45 * ms, "us": 40 * ms}},
			Steps: []allocator.LatencyStep{{Limit: 50 * ms, For: 10 * time.Second}, {Limit: 100 * ms}},
		}),
		allocator.WaitForCapacity(time.Minute), allocator.ReportTo(&report))
	fmt.Println(report.Cluster, report.Choice, err)
	// Output: eu 1 <nil>
}

func ExampleRouter_Release() {
	router, _, stop := startTwoRegions()
	defer stop()
	ctx := context.Background()

	gs, err := router.Allocate(ctx, &allocationpb.AllocationRequest{}, allocator.IdempotencyKey("match-42"))
	fmt.Println("allocated", gs.GetGameServerName(), err)
	found, err := router.Find(ctx, "default", "match-42")
	fmt.Println("found in", found.Cluster, err)

	fmt.Println("released", router.Release(ctx, allocator.ByKey("default", "match-42")))
	_, err = router.Find(ctx, "default", "match-42")
	fmt.Println("forgotten", errors.Is(err, allocator.ErrNotFound))
	// Output:
	// allocated eu-1 <nil>
	// found in eu <nil>
	// released <nil>
	// forgotten true
}
