//go:build unix

package allocator_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// BenchmarkReloadUnderWaiters reloads the policies while 4,900 calls, each with
// its own selectors, wait for clusters that are all down. It reports the process's peak memory, fakes
// included, and the slowest call to another namespace before and after the reload.
func BenchmarkReloadUnderWaiters(b *testing.B) {
	for _, clusters := range []int{32, 64} {
		b.Run(fmt.Sprint(clusters, " clusters"), func(b *testing.B) {
			for b.Loop() {
				benchmarkReloadUnderWaiters(b, clusters)
			}
		})
	}
}

func benchmarkReloadUnderWaiters(b *testing.B, down int) {
	const waiters = 4900
	healthy := allocatortest.New(b, "healthy", allocatortest.WithEndlessServers())
	set := []policy.Policy{healthy.Policy(0, 1)}
	for i := range down {
		c := allocatortest.New(b, fmt.Sprint("down-", i))
		c.SetDown(true)
		p := c.Policy(0, 1)
		p.Namespace = "stranded"
		p.SecretName = healthy.Name()
		set = append(set, p)
	}
	secret := healthy.Secret()
	secret.Namespace = "stranded"
	source := newFeed(policies(set...))
	router, err := allocator.New(b.Context(), source, newFeed(secrets(healthy.Secret(), secret)),
		allocator.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		b.Fatal(err)
	}
	var callers sync.WaitGroup
	defer callers.Wait()
	defer router.Close()
	for i := range waiters {
		req := fromFleet(fmt.Sprint("fleet-", i))
		req.Namespace = "stranded"
		callers.Go(func() { ask(context.Background(), router, req, waitLong) })
		if i%10 == 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}

	peak := 0.0
	slowest := func(span time.Duration) (worst time.Duration) {
		for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			got := ask(b.Context(), router, &request{})
			if got.err != nil {
				b.Fatal(got.err)
			}
			worst = max(worst, got.took)
			peak = max(peak, mappedMemory())
		}
		return worst
	}
	for range 60 {
		if depth(router) < waiters { // first passes are still under way
			slowest(time.Second)
		}
	}
	b.ReportMetric(slowest(3*time.Second).Seconds()*1000, "slowest-ms-before")
	changed := slices.Clone(set)
	changed[down].Weight++
	source <- policies(changed...)
	b.ReportMetric(slowest(5*time.Second).Seconds()*1000, "slowest-ms-after")
	b.ReportMetric(peak/(1<<20), "peak-MiB")
	if depth(router) < waiters {
		b.Errorf("only %d calls were waiting", depth(router))
	}
}

// mappedMemory is what the Go runtime holds of the system's memory.
func mappedMemory() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return float64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
