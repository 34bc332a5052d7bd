package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// poolSize is the connections that the server keeps to an endpoint.
const poolSize = 4

// processStats is what the survivor's admin port says of it.
type processStats struct {
	// goroutines leaves out the one that each open orphan search has.
	goroutines  int
	descriptors int
	heap        int
	attempts    int
	searches    int
	// settled is whether every cluster is ready, with a full pool.
	settled bool
}

func (p processStats) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of heap", p.goroutines, p.descriptors, float64(p.heap)/(1<<20))
}

// awaitStats reads the stats until they meet the condition or the time is up, and returns the last.
func (s *soak) awaitStats(ctx context.Context, limit time.Duration, condition func(processStats) bool) (processStats, error) {
	var stats processStats
	var err error
	rig.Await(ctx, limit, func() bool {
		stats, err = s.readStats()
		return err != nil || condition(stats)
	})
	return stats, err
}

func (s *soak) awaitSettled(ctx context.Context) (processStats, error) {
	return s.awaitStats(ctx, settleWithin, func(stats processStats) bool { return stats.settled })
}

func (s *soak) readStats() (processStats, error) {
	for range 2 { // the second collection empties the pools
		if _, err := rig.Get(s.survivor().AdminURL + "/debug/pprof/heap?gc=1"); err != nil {
			return processStats{}, err
		}
	}
	stats, err := s.readMetrics()
	if err != nil {
		return processStats{}, err
	}
	status, err := s.readStatus()
	if err != nil {
		return processStats{}, err
	}
	stats.searches = status.OrphanSearches
	stats.goroutines -= status.OrphanSearches
	stats.settled = len(status.Clusters) == len(s.clusters.fakes) && poolsAreFull(status)
	return stats, nil
}

func (s *soak) readMetrics() (processStats, error) {
	families, err := s.survivor().Metrics()
	if err != nil {
		return processStats{}, err
	}
	var stats processStats
	for name, total := range map[string]*int{
		"go_goroutines":                        &stats.goroutines,
		"process_open_fds":                     &stats.descriptors,
		"go_memstats_heap_alloc_bytes":         &stats.heap,
		"allocrouter_attempt_duration_seconds": &stats.attempts,
	} {
		// A series is a gauge or a histogram, and reads 0 as the other.
		for _, series := range families[name].GetMetric() {
			*total += int(series.GetGauge().GetValue()) + int(series.GetHistogram().GetSampleCount())
		}
		if *total == 0 {
			return processStats{}, fmt.Errorf("the server has no metric %s", name)
		}
	}
	return stats, nil
}

func (s *soak) readStatus() (allocator.Status, error) {
	var status allocator.Status
	body, err := rig.Get(s.survivor().AdminURL + "/status")
	if err != nil {
		return status, err
	}
	err = json.Unmarshal(body, &status)
	return status, err
}

func poolsAreFull(status allocator.Status) bool {
	for _, cluster := range status.Clusters {
		for _, endpoint := range cluster.Endpoints {
			if endpoint.Connections != poolSize {
				return false
			}
		}
	}
	return true
}
