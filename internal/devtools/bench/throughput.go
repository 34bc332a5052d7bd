package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator"
)

// samples has one element for each run of a route.
type samples struct {
	rates    []float64 // requests a second
	p50, p99 []time.Duration
	// The CPU time for one request: of the callers, of the process in between, and of the clusters.
	callerCPU, routerCPU, clusterCPU []time.Duration
}

// measureThroughput takes the routes in turn within each run, so that the machine's drift falls on all alike.
func (b *bench) measureThroughput(ctx context.Context) error {
	if b.only != "" {
		b.routes = slices.DeleteFunc(b.routes, func(r *route) bool { return !slices.Contains(strings.Split(b.only, ";"), r.name) })
	}
	if len(b.routes) == 0 {
		return fmt.Errorf("-only: there is no route %q", b.only)
	}
	if b.profile != "" {
		file, err := os.Create(b.profile)
		if err != nil {
			return fmt.Errorf("-cpuprofile: %w", err)
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	byRoute := map[string]*samples{}
	for _, r := range b.routes {
		byRoute[r.name] = &samples{}
		if err := b.load(ctx, r, min(b.duration, time.Second), &samples{}); err != nil {
			return fmt.Errorf("warming up %s: %w", r.name, err)
		}
	}
	for range b.runs {
		for _, r := range b.routes {
			if err := b.load(ctx, r, b.duration, byRoute[r.name]); err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
		}
	}
	if direct := byRoute["direct"]; direct != nil {
		b.directRate = percentile(direct.rates, 50)
	}
	return b.printThroughput(byRoute)
}

func (b *bench) printThroughput(byRoute map[string]*samples) error {
	table := tabwriter.NewWriter(b.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "\n%d callers\trequests/s\tof direct\tof HAProxy\tof other\tp50\tp99\t", b.callers)
	fmt.Fprint(table, "caller CPU\trouter CPU\tcluster CPU\tpeak memory\t\n")
	for _, r := range b.routes {
		s := byRoute[r.name]
		peak := peakMemory(r.pid)
		cells := []string{
			r.name,
			fmt.Sprintf("%.0f", percentile(s.rates, 50)),
			formatRatio(s, byRoute["direct"]),
			formatRatio(s, byRoute["HAProxy"]),
			formatRatio(s, byRoute["other"]),
			formatDuration(percentile(s.p50, 50)),
			formatDuration(percentile(s.p99, 50)),
			formatCPU(s.callerCPU),
			formatCPU(s.routerCPU),
			formatCPU(s.clusterCPU),
			orDash(peak > 0, fmt.Sprintf("%d MiB", peak>>20)),
		}
		fmt.Fprintf(table, "%s\t\n", strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// load adds one run to s.
func (b *bench) load(ctx context.Context, r *route, duration time.Duration, s *samples) error {
	latencies := make([][]time.Duration, b.callers)
	callers, ctx := errgroup.WithContext(ctx)
	callerCPU := startCPUTimer(os.Getpid())
	routerCPU := startCPUTimer(r.pid)
	clusterCPU := startCPUTimer(b.clusters.child.Process.Pid)
	start := time.Now()
	for i := range latencies {
		callers.Go(func() (err error) {
			latencies[i], err = b.callUntil(ctx, r, start.Add(duration))
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		return err
	}
	took := time.Since(start)
	all := slices.Concat(latencies...)
	s.rates = append(s.rates, float64(len(all))/took.Seconds())
	s.p50 = append(s.p50, percentile(all, 50))
	s.p99 = append(s.p99, percentile(all, 99))
	s.callerCPU = append(s.callerCPU, callerCPU.perRequest(len(all)))
	s.routerCPU = append(s.routerCPU, routerCPU.perRequest(len(all)))
	s.clusterCPU = append(s.clusterCPU, clusterCPU.perRequest(len(all)))
	return nil
}

// callUntil makes one call after another, at least one, and returns how long each took.
func (b *bench) callUntil(ctx context.Context, r *route, end time.Time) ([]time.Duration, error) {
	req := request(r.set)
	var latencies []time.Duration
	sent := time.Now()
	for len(latencies) == 0 || sent.Before(end) {
		if _, err := r.client.Allocate(b.withKey(ctx), req); err != nil {
			return nil, err
		}
		now := time.Now()
		latencies = append(latencies, now.Sub(sent))
		sent = now
	}
	return latencies, nil
}

// withKey gives a call a new key, if the calls are keyed.
func (b *bench) withKey(ctx context.Context) context.Context {
	if !b.keyed {
		return ctx
	}
	return allocator.OutgoingContext(ctx, allocator.IdempotencyKey(strconv.FormatUint(rand.Uint64(), 36)))
}

// formatRatio compares within each run, since the machine's speed changes between them.
func formatRatio(route, base *samples) string {
	if base == nil {
		return "-"
	}
	ratios := make([]float64, len(base.rates))
	for run := range ratios {
		ratios[run] = route.rates[run] / base.rates[run]
	}
	return fmt.Sprintf("%.2f", percentile(ratios, 50))
}

func formatCPU(runs []time.Duration) string {
	median := percentile(runs, 50)
	return orDash(median > 0, fmt.Sprintf("%d µs", median.Microseconds()))
}

// cpuTimer measures the CPU time of a process.
type cpuTimer struct {
	pid   int
	start time.Duration
}

func startCPUTimer(pid int) cpuTimer { return cpuTimer{pid: pid, start: cpuTime(pid)} }

func (t cpuTimer) perRequest(requests int) time.Duration {
	return (cpuTime(t.pid) - t.start) / time.Duration(requests)
}

// cpuTime is 0 where there is no such process, or no /proc.
// It adds up the threads, since a process's own figure moves in steps of 10 ms.
func cpuTime(pid int) (total time.Duration) {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		stat, _ := thread.Schedstat()
		total += time.Duration(stat.RunningNanoseconds)
	}
	return total
}

func peakMemory(pid int) uint64 {
	process, _ := procfs.NewProc(pid)
	status, _ := process.NewStatus()
	return status.VmHWM
}
