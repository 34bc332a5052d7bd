package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// peakTimeout only ends a peak whose servers never come.
	peakTimeout = 10 * time.Minute
	// maxRetryPause bounds the random pause of the retry loop.
	maxRetryPause = time.Second
)

// peak measures matches that find the fleet empty: a few servers come, and later enough.
type peak struct {
	agones  agones
	route   string
	grow    string
	matches int
	few     int
	// The matches arrive evenly over arrival. The few servers come at dry, and the rest a gap after them.
	arrival, dry, gap time.Duration
}

// peakRoute is one way for a match to wait until it has a server.
type peakRoute struct {
	getServer func(context.Context) error
	requests  func() uint64 // sent to the endpoint so far
	closer    io.Closer
}

// match is one caller of a peak.
type match struct {
	arrived, served time.Time
	err             error
}

func parsePeak(args []string) peak {
	var p peak
	flags := flag.NewFlagSet("bench peak", flag.ExitOnError)
	p.agones.addFlags(flags)
	flags.StringVar(&p.route, "route", "router", "how matches wait: in a `router`, in the endpoint's allocator-server (server), or in a loop")
	flags.StringVar(&p.grow, "grow", "", "shell `command` that grows the fleet, which starts empty, to $SERVERS in all")
	flags.IntVar(&p.matches, "matches", 200, "matches that want a server")
	flags.IntVar(&p.few, "few", 20, "servers that come first")
	flags.DurationVar(&p.arrival, "arrival", 10*time.Second, "time over which the matches arrive")
	flags.DurationVar(&p.dry, "dry", 20*time.Second, "time from the first match to the first servers")
	flags.DurationVar(&p.gap, "gap", 5*time.Second, "time from the first servers to the rest")
	_ = flags.Parse(args) // exits on an error
	return p
}

func (p peak) validate() error {
	if p.grow == "" {
		return errors.New("-grow is needed")
	}
	if p.few < 1 || p.few >= p.matches {
		return errors.New("-few must be above zero, and below -matches")
	}
	return p.agones.validate()
}

func (p peak) run(ctx context.Context, out io.Writer) error {
	if err := p.validate(); err != nil {
		return err
	}
	route, err := p.connect(ctx)
	if err != nil {
		return err
	}
	defer route.closer.Close()

	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithTimeout(ctx, peakTimeout)
	defer cancel()
	matches := make([]match, p.matches)
	for i := range matches {
		callers.Go(func() {
			pause(ctx, p.arrival*time.Duration(i)/time.Duration(p.matches))
			matches[i].arrived = time.Now()
			matches[i].err = route.getServer(ctx)
			matches[i].served = time.Now()
		})
	}

	pause(ctx, p.dry)
	if err := p.growTo(ctx, p.few); err != nil {
		return err
	}
	pause(ctx, p.gap)
	plentyAt := time.Now()
	if err := p.growTo(ctx, p.matches); err != nil {
		return err
	}
	callers.Wait()
	return p.print(out, matches, route.requests(), plentyAt)
}

func (p peak) growTo(ctx context.Context, servers int) error {
	return runCommand(ctx, "grow", fmt.Sprintf("export SERVERS=%d; %s", servers, p.grow))
}

func (p peak) connect(ctx context.Context) (peakRoute, error) {
	wait := allocator.WaitForCapacity(peakTimeout)
	if p.route == "router" {
		router, err := p.agones.newRouter(ctx)
		getServer := func(ctx context.Context) error {
			_, err := router.Allocate(ctx, p.agones.request(), wait)
			return err
		}
		return peakRoute{getServer, func() uint64 { return router.Status().Clusters[0].Attempts }, router}, err
	}
	if p.route != "server" && p.route != "loop" {
		return peakRoute{}, fmt.Errorf("-route: %q is not router, server or loop", p.route)
	}

	client, closer, err := p.agones.connectDirect(ctx)
	var requests atomic.Uint64
	getServer := func(ctx context.Context) error {
		if p.route == "loop" {
			return p.retry(ctx, client, &requests)
		}
		requests.Add(1)
		_, err := client.Allocate(allocator.OutgoingContext(ctx, wait), p.agones.request())
		return err
	}
	return peakRoute{getServer, requests.Load, closer}, err
}

// retry is the loop that a studio writes when nothing queues its matches.
func (p peak) retry(ctx context.Context, client allocationpb.AllocationServiceClient, requests *atomic.Uint64) error {
	for {
		requests.Add(1)
		err := allocate(ctx, client, p.agones.request())
		if err == nil || ctx.Err() != nil {
			return err
		}
		pause(ctx, rand.N(maxRetryPause))
	}
}

// print reports on matches, which are ordered from the oldest.
func (p peak) print(out io.Writer, matches []match, requests uint64, plentyAt time.Time) error {
	var waits []time.Duration
	var served []time.Time
	for i, m := range matches {
		if m.err != nil {
			return fmt.Errorf("match %d got no server: %w", i+1, m.err)
		}
		waits = append(waits, m.served.Sub(m.arrived))
		served = append(served, m.served)
	}
	slices.SortFunc(served, time.Time.Compare)
	inTurn := 0
	for _, m := range matches[:p.few] {
		if !m.served.After(served[p.few-1]) {
			inTurn++
		}
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "requests sent to the endpoint\t%d\n", requests)
	fmt.Fprintf(table, "of the %d oldest matches, served first\t%d\n", p.few, inTurn)
	fmt.Fprintf(table, "median wait\t%s\n", formatDuration(percentile(waits, 50)))
	fmt.Fprintf(table, "longest wait\t%s\n", formatDuration(slices.Max(waits)))
	fmt.Fprintf(table, "from the second -grow to the last match\t%s\n", formatDuration(served[len(served)-1].Sub(plentyAt)))
	return table.Flush()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
