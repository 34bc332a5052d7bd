package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const progressEvery = time.Second

// summary is the result of many allocations.
type summary struct {
	Requested int            `json:"requested"`
	Results   map[ending]int `json:"results"`
	Clusters  map[string]int `json:"clusters"`
	// Errors has the first error of each kind.
	Errors   map[ending]string `json:"errors,omitempty"`
	Duration time.Duration     `json:"durationNanos"`
	Latency  latency           `json:"latencyNanos,omitzero"`
	Servers  []servedBy        `json:"servers"`
	Orphans  []orphan          `json:"orphans,omitempty"`

	done      int
	latencies []time.Duration
}

// latency is that of the calls that got a server.
type latency struct {
	P50 time.Duration `json:"p50"`
	P99 time.Duration `json:"p99"`
	Max time.Duration `json:"max"`
}

type servedBy struct {
	Name    string `json:"name"`
	Cluster string `json:"cluster"`
}

// runBatch starts no further call once ctx ends.
func runBatch(ctx context.Context, count, concurrency int, allocate func(number int) *allocation, out *output) *summary {
	s := &summary{
		Requested: count,
		Results:   map[ending]int{},
		Clusters:  map[string]int{},
		Errors:    map[ending]string{},
		Servers:   []servedBy{},
	}
	began := time.Now()
	finished := startWorkers(ctx, count, concurrency, allocate)
	progress := time.Tick(progressEvery)
	for {
		select {
		case <-progress:
			out.note("%d of %d done, %d failed", s.done, count, s.done-len(s.Servers))
		case a, more := <-finished:
			if !more {
				s.finish(time.Since(began))
				return s
			}
			s.add(a)
		}
	}
}

// startWorkers returns the allocations as they finish, and closes the channel after the last.
func startWorkers(ctx context.Context, count, concurrency int, allocate func(number int) *allocation) <-chan *allocation {
	finished := make(chan *allocation)
	var started atomic.Int64
	var workers sync.WaitGroup
	for range min(concurrency, count) {
		workers.Go(func() {
			for ctx.Err() == nil {
				number := int(started.Add(1))
				if number > count {
					return
				}
				finished <- allocate(number)
			}
		})
	}
	go func() {
		workers.Wait()
		close(finished)
	}()
	return finished
}

func (s *summary) add(a *allocation) {
	s.done++
	s.Results[a.Result]++
	if a.Server == nil {
		s.Errors[a.Result] = cmp.Or(s.Errors[a.Result], a.Error)
		return
	}
	cluster := cmp.Or(a.Cluster, a.Server.Source)
	s.Clusters[cluster]++
	s.Servers = append(s.Servers, servedBy{a.Server.GameServerName, cluster})
	s.latencies = append(s.latencies, a.Duration)
}

func (s *summary) finish(took time.Duration) {
	s.Duration = took
	if n := len(s.latencies); n > 0 {
		slices.Sort(s.latencies)
		percentile := func(p int) time.Duration { return s.latencies[(n*p+99)/100-1] }
		s.Latency = latency{percentile(50), percentile(99), percentile(100)}
	}
}

func (s *summary) exitCode() (worst exitCode) {
	if s.done < s.Requested {
		return exitInterrupted
	}
	if s.Results[endUnknown] > 0 { // a server that may have leaked matters most
		return exitUnknown
	}
	for end := range s.Results {
		worst = max(worst, end.exitCode())
	}
	return worst
}

func (s *summary) text(out *output) {
	out.line("allocated %d of %d in %s", len(s.Servers), s.Requested, rounded(s.Duration))
	if len(s.Servers) > 0 {
		out.line("latency: p50 %s, p99 %s, max %s", rounded(s.Latency.P50), rounded(s.Latency.P99), rounded(s.Latency.Max))
		rows := [][]string{{"CLUSTER", "SERVERS", "SHARE"}}
		for _, cluster := range slices.Sorted(maps.Keys(s.Clusters)) {
			n := s.Clusters[cluster]
			rows = append(rows, []string{cluster, fmt.Sprint(n), fmt.Sprintf("%.3g%%", 100*float64(n)/float64(len(s.Servers)))})
		}
		out.table(rows)
	}
	for _, end := range slices.Sorted(maps.Keys(s.Errors)) {
		out.line("%s: %d, first: %s", spaced(end), s.Results[end], s.Errors[end])
	}
	if s.done < s.Requested {
		out.line("interrupted: %d not started", s.Requested-s.done)
	}
	showOrphans(out, s.Orphans)
}
