package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	peakMatches = 12
	peakWait    = 30 * time.Second
	// newServers come at a time.
	newServers = 4
)

// peakFleet has no server in any cluster until the peak adds some.
var peakFleet = map[string]string{"agones.dev/fleet": "launch"}

type waitResult struct {
	// arrival is the match's place in line, from 1.
	arrival int
	waited  time.Duration
	err     error
}

// peak has matches wait for a full fleet, and prints which of them get the servers that come.
func (t *traffic) peak(ctx context.Context, c *clusters) {
	fmt.Fprintln(t.out, "\n-- a peak: one fleet is full in every cluster")
	results := make(chan waitResult, peakMatches)
	for i := range peakMatches {
		go func() { results <- t.waitForServer(ctx, peakFleet, i+1) }()
		for t.queue().Depth+len(results) <= i { // so that the order of arrival is known
			time.Sleep(callEvery)
		}
	}
	time.Sleep(rowEvery)
	queue := t.queue()
	fmt.Fprintf(t.out, "%d matches wait, the oldest for %.1f s so far\n", queue.Depth, queue.OldestWait.Seconds())

	growing := c.fakes[1]
	for range peakMatches / newServers {
		fmt.Fprintf(t.out, "-- %s gains %d servers\n", growing.Name(), newServers)
		growing.AddServers(newServers, allocatortest.GameServer{Labels: peakFleet})
		t.printServed(results, newServers)
		time.Sleep(rowEvery)
	}
}

func (t *traffic) waitForServer(ctx context.Context, fleet map[string]string, arrival int) waitResult {
	var report allocator.Report
	request := &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: fleet}}}
	_, err := t.router.Allocate(ctx, request, allocator.WaitForCapacity(peakWait), allocator.ReportTo(&report))
	return waitResult{arrival: arrival, waited: report.Waited, err: err}
}

func (t *traffic) queue() allocator.QueueStatus {
	queues := t.router.Status().Queues
	if len(queues) == 0 {
		return allocator.QueueStatus{}
	}
	return queues[0]
}

func (t *traffic) printServed(results <-chan waitResult, matches int) {
	var arrivals []int
	var longest time.Duration
	for range matches {
		result := <-results
		if result.err != nil {
			t.failures = append(t.failures, result.err)
			continue
		}
		t.served++
		arrivals = append(arrivals, result.arrival)
		longest = max(longest, result.waited)
	}
	slices.Sort(arrivals)
	fmt.Fprintf(t.out, "served, by order of arrival: %s, after up to %.1f s; %d still wait\n",
		strings.Trim(fmt.Sprint(arrivals), "[]"), longest.Seconds(), t.queue().Depth)
}
