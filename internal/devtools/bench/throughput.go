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
	cpu      []time.Duration // of the process in between, for one request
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
	fmt.Fprintf(table, "\n%d callers\trequests/s\tof direct\tof HAProxy\tof other\tp50\tp99\tCPU/request\tpeak memory\t\n", b.callers)
	for _, r := range b.routes {
		s := byRoute[r.name]
		cpu := percentile(s.cpu, 50)
		peak := peakMemory(r.pid)
		cells := []string{
			r.name,
			fmt.Sprintf("%.0f", percentile(s.rates, 50)),
			formatRatio(s, byRoute["direct"]),
			formatRatio(s, byRoute["HAProxy"]),
			formatRatio(s, byRoute["other"]),
			formatDuration(percentile(s.p50, 50)),
			formatDuration(percentile(s.p99, 50)),
			orDash(cpu > 0, fmt.Sprintf("%d µs", cpu.Microseconds())),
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
	cpuBefore := cpuTime(r.pid)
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
	cpu := cpuTime(r.pid) - cpuBefore
	all := slices.Concat(latencies...)
	s.rates = append(s.rates, float64(len(all))/took.Seconds())
	s.p50 = append(s.p50, percentile(all, 50))
	s.p99 = append(s.p99, percentile(all, 99))
	s.cpu = append(s.cpu, cpu/time.Duration(len(all)))
	return nil
}

// callUntil makes one call after another, at least one, and returns how long each took.
func (b *bench) callUntil(ctx context.Context, r *route, end time.Time) ([]time.Duration, error) {
	req := request(r.set)
	var latencies []time.Duration
	sent := time.Now()
	for len(latencies) == 0 || sent.Before(end) {
		callCtx := ctx
		if b.keyed {
			key := strconv.FormatUint(rand.Uint64(), 36)
			callCtx = allocator.OutgoingContext(ctx, allocator.IdempotencyKey(key))
		}
		if _, err := r.client.Allocate(callCtx, req); err != nil {
			return nil, err
		}
		now := time.Now()
		latencies = append(latencies, now.Sub(sent))
		sent = now
	}
	return latencies, nil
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

// cpuTime is 0 where there is no such process, or no /proc.
func cpuTime(pid int) time.Duration {
	process, _ := procfs.NewProc(pid)
	stat, _ := process.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second))
}

func peakMemory(pid int) uint64 {
	process, _ := procfs.NewProc(pid)
	status, _ := process.NewStatus()
	return status.VmHWM
}
