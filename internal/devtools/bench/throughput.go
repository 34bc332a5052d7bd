package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator"
)

// sample is one run of one route.
type sample struct {
	rate     float64 // requests a second
	p50, p99 time.Duration
	cpu      time.Duration // of the process in between, for one request
}

// measureThroughput takes the routes in turn within each run, so that the machine's drift falls on all alike.
func (b *bench) measureThroughput(ctx context.Context) error {
	if b.routes = slices.DeleteFunc(b.routes, func(r *route) bool { return b.only != "" && r.name != b.only }); len(b.routes) == 0 {
		return fmt.Errorf("-only: there is no route %q", b.only)
	}
	samples := map[string][]sample{}
	for run := -1; run < b.runs; run++ {
		for _, r := range b.routes {
			duration := b.duration
			if run < 0 {
				duration = min(duration, time.Second) // a warm-up
			}
			s, err := b.load(ctx, r, duration)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			if run >= 0 {
				samples[r.name] = append(samples[r.name], s)
			}
		}
	}
	rate := func(name string) float64 { return median(samples[name], func(s sample) float64 { return s.rate }) }
	b.directRate = rate("direct")

	table := tabwriter.NewWriter(b.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "\n%d callers\trequests/s\tof direct\tof HAProxy\tof other\tp50\tp99\tCPU/request\tpeak memory\t\n", b.callers)
	for _, r := range b.routes {
		middle := func(of func(sample) time.Duration) time.Duration { return median(samples[r.name], of) }
		fmt.Fprintf(table, "%s\t%.0f\t", r.name, rate(r.name))
		for _, base := range []string{"direct", "HAProxy", "other"} {
			fmt.Fprint(table, orDash(samples[base] != nil, fmt.Sprintf("%.2f", ratio(samples[r.name], samples[base]))), "\t")
		}
		cpu, peak := middle(func(s sample) time.Duration { return s.cpu }), peakMemory(r.pid)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t\n", short(middle(func(s sample) time.Duration { return s.p50 })), short(middle(func(s sample) time.Duration { return s.p99 })),
			orDash(cpu > 0, fmt.Sprintf("%d µs", cpu.Microseconds())), orDash(peak > 0, fmt.Sprintf("%d MiB", peak>>20)))
	}
	return table.Flush()
}

func (b *bench) load(ctx context.Context, r *route, duration time.Duration) (sample, error) {
	req, latencies := request(r.set), make([][]time.Duration, b.callers)
	callers, ctx := errgroup.WithContext(ctx)
	began, cpuBefore := time.Now(), cpuTime(r.pid)
	for i := range latencies {
		callers.Go(func() error {
			for sent := began; sent.Sub(began) < duration; {
				ctx := ctx
				if b.keyed {
					ctx = allocator.OutgoingContext(ctx, allocator.IdempotencyKey(strconv.FormatUint(rand.Uint64(), 36)))
				}
				if _, err := r.client.Allocate(ctx, req); err != nil {
					return err
				}
				now := time.Now()
				latencies[i], sent = append(latencies[i], now.Sub(sent)), now
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		return sample{}, err
	}
	took, cpu, all := time.Since(began), cpuTime(r.pid)-cpuBefore, slices.Concat(latencies...)
	slices.Sort(all)
	return sample{rate: float64(len(all)) / took.Seconds(), p50: all[len(all)/2], p99: all[len(all)*99/100], cpu: cpu / time.Duration(len(all))}, nil
}

// ratio compares within each run, since the machine's speed changes between them.
func ratio(route, base []sample) float64 {
	ratios := make([]float64, len(base))
	for run := range base {
		ratios[run] = route[run].rate / base[run].rate
	}
	return median(ratios, func(r float64) float64 { return r })
}

func median[S any, V cmp.Ordered](samples []S, of func(S) V) (middle V) {
	var values []V
	for _, s := range samples {
		values = append(values, of(s))
	}
	if slices.Sort(values); len(values) > 0 {
		middle = values[len(values)/2]
	}
	return middle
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

func orDash(known bool, text string) string {
	if !known {
		return "-"
	}
	return text
}

func short(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
