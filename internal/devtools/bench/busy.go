package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
)

// busy sends one server as many keyed calls as all of its clusters can take.
type busy struct {
	fakes       fakeSpec
	rate        int // a second, for each cluster
	duration    time.Duration
	serverFlags []string
}

func parseBusy(args []string) busy {
	b := busy{fakes: fakeSpec{Endless: true}}
	flags := flag.NewFlagSet("bench busy [flags] [-- the server's flags]", flag.ExitOnError)
	flags.IntVar(&b.fakes.Clusters, "clusters", 10, "fake clusters, of equal priority and weight")
	flags.IntVar(&b.rate, "rate", 400, "calls a second for each cluster")
	flags.DurationVar(&b.duration, "duration", 10*time.Second, "how long calls arrive")
	agones := flags.Bool("agones", false, "answer in Agones' batches of 500 ms, and not in the 7 ms of our allocator")
	_ = flags.Parse(args)
	b.serverFlags = flags.Args()
	if *agones {
		b.fakes.Batches = 500 * time.Millisecond
	} else {
		b.fakes.Direct = true
		b.fakes.Delay = 7 * time.Millisecond
	}
	return b
}

func (b busy) run(ctx context.Context, out io.Writer) error {
	if b.fakes.Clusters < 1 || b.rate < 1 || b.duration <= 0 {
		return errors.New("-clusters, -rate and -duration must be above zero")
	}
	r, err := rig.New()
	if err != nil {
		return err
	}
	defer r.Close()
	clusters, err := startFakes(b.fakes)
	if err != nil {
		return err
	}
	defer clusters.close()
	if err := r.WriteManifests(clusters.Policies, clusters.Secrets); err != nil {
		return err
	}
	server, err := r.StartServer(func(rig.LogLine) {}, b.serverFlags...)
	if err != nil {
		return err
	}
	defer func() { _ = server.Kill() }()
	client, err := allocator.Dial(ctx, server.Address, mtls.Static(r.Client()), quietly)
	if err != nil {
		return err
	}
	defer client.Close()

	b.load(ctx, client, "warm-", min(b.duration, 2*time.Second))
	timer := startCPUTimer(server.PID)
	result := b.load(ctx, client, "match-", b.duration)
	if len(result.waits) == 0 {
		return fmt.Errorf("no call was served: %w", result.lastFailure)
	}
	served := slices.Sorted(maps.Values(result.bySource))
	seconds := b.duration.Seconds()
	fmt.Fprintf(out, "%d clusters served from %.0f to %.0f calls a second each. The median took %s and the p99 %s.\n",
		len(served), float64(served[0])/seconds, float64(served[len(served)-1])/seconds,
		formatDuration(percentile(result.waits, 50)), formatDuration(percentile(result.waits, 99)))
	fmt.Fprintf(out, "The server took %.2f of a core, %d µs a call, and %d MiB at its peak.\n",
		timer.perRequest(1).Seconds()/seconds, timer.perRequest(len(result.waits)).Microseconds(), peakMemory(server.PID)>>20)
	fmt.Fprintf(out, "%d of %d calls failed.\n", result.failed, result.failed+len(result.waits))
	if result.failed > 0 {
		fmt.Fprintln(out, "The last:", result.lastFailure)
	}
	return ctx.Err()
}

type busyResult struct {
	waits       []time.Duration // of the calls that were served, from when each was due
	bySource    map[string]int
	failed      int
	lastFailure error
}

// load sends calls at an even pace, however long they take.
func (b busy) load(ctx context.Context, client allocationpb.AllocationServiceClient, keyPrefix string, duration time.Duration) busyResult {
	result := busyResult{bySource: map[string]int{}}
	var mu sync.Mutex
	var callers sync.WaitGroup
	req := request(oneCluster)
	interval := time.Second / time.Duration(b.rate*b.fakes.Clusters)
	start := time.Now()
	for i := 0; i < int(duration/interval) && ctx.Err() == nil; i++ {
		due := start.Add(time.Duration(i) * interval)
		time.Sleep(time.Until(due))
		callers.Go(func() {
			reply, err := client.Allocate(ctx, req, allocator.IdempotencyKey(fmt.Sprint(keyPrefix, i)))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				result.failed++
				result.lastFailure = err
				return
			}
			result.waits = append(result.waits, time.Since(due))
			result.bySource[reply.GetSource()]++
		})
	}
	callers.Wait()
	return result
}
