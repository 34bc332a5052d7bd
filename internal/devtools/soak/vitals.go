package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/allocrouter/allocrouter/allocator"
)

// vitals is what the server's admin port says of it.
type vitals struct {
	// goroutines leaves out the one that each open orphan search has.
	goroutines, descriptors, heap int
	attempts, searches            int
	// settled is whether every cluster is ready, with a full pool.
	settled bool
}

func (v vitals) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of heap", v.goroutines, v.descriptors, float64(v.heap)/(1<<20))
}

func (s *soak) vitals() (vitals, error) {
	var errs []error
	get := func(path string) string {
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get(s.server.AdminURL + path)
		if errs = append(errs, err); err != nil {
			return ""
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		errs = append(errs, err)
		return string(body)
	}
	for range 2 { // the second collection empties the pools
		get("/debug/pprof/heap?gc=1")
	}
	metrics := get("/metrics")
	sum := func(name string) (total int) {
		for line := range strings.Lines(metrics) {
			if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
				value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
				total, errs = total+int(value), append(errs, err)
			}
		}
		if total == 0 {
			errs = append(errs, fmt.Errorf("the server has no metric %s", name))
		}
		return total
	}
	var status allocator.Status
	errs = append(errs, json.Unmarshal([]byte(get("/status")), &status))
	v := vitals{
		goroutines: sum("go_goroutines") - status.OrphanSearches, descriptors: sum("process_open_fds"), heap: sum("go_memstats_heap_alloc_bytes"),
		attempts: sum("allocrouter_attempt_duration_seconds_count"), searches: status.OrphanSearches, settled: len(status.Clusters) == len(s.world.clusters),
	}
	for _, cluster := range status.Clusters {
		for _, endpoint := range cluster.Endpoints {
			v.settled = v.settled && endpoint.Connections == 4
		}
	}
	return v, errors.Join(errs...)
}
