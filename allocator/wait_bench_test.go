//go:build unix

package allocator_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// BenchmarkWaiters has calls wait for three full clusters, and then serves them.
// The figures include the fake clusters, which run in this process.
func BenchmarkWaiters(b *testing.B) {
	for _, waiters := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			for b.Loop() {
				benchmarkWaiters(b, waiters)
			}
		})
	}
}

func benchmarkWaiters(b *testing.B, waiters int) {
	var clusters []*allocatortest.Cluster
	var set []policy.Policy
	for i := range 3 {
		clusters = append(clusters, allocatortest.New(b, fmt.Sprint("c", i), batches, allocatortest.WithEndlessServers()))
		clusters[i].SetFull(true)
		set = append(set, clusters[i].Policy(int32(i), 1))
	}
	quiet := allocator.WithLogger(slog.New(slog.DiscardHandler))
	router, err := allocator.New(b.Context(), policy.Static(set...), allocatortest.Secrets(clusters...), quiet)
	if err != nil {
		b.Fatal(err)
	}
	defer router.Close()

	var callers sync.WaitGroup
	queueUp := func(n int) {
		target := depth(router) + n
		for range n {
			callers.Go(func() {
				if got := ask(context.Background(), router, fromFleet("arena"), waitLong); got.err != nil {
					b.Error(got.err)
				}
			})
		}
		for depth(router) < target {
			time.Sleep(10 * time.Millisecond)
		}
	}
	queueUp(1)
	before := liveMemory()
	queueUp(waiters - 1)
	b.ReportMetric((liveMemory()-before)/float64(waiters), "B/waiter")

	const idle = 3 * time.Second
	start := cpuTime()
	time.Sleep(idle)
	b.ReportMetric(100*float64(cpuTime()-start)/float64(idle), "%core-waiting")

	start = cpuTime()
	began := time.Now()
	clusters[1].SetFull(false)
	callers.Wait()
	b.ReportMetric(time.Since(began).Seconds(), "s-to-serve")
	b.ReportMetric(float64((cpuTime()-start).Microseconds())/float64(waiters), "cpu-µs/served")
}

// liveMemory is the heap and the goroutines' stacks.
func liveMemory() float64 {
	heap := liveHeap()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return heap + float64(stats.StackInuse)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
