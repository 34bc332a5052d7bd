package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// callTimeout only ends a call that is stuck. Agones' router takes 30 s to give up on a silent cluster.
const callTimeout = time.Minute

// timeToServer measures how long callers wait for a running Agones.
type timeToServer struct {
	agones   agones
	routes   []agonesRoute
	reset    string
	outage   string
	rate     float64
	requests int
	burst    int
	runs     int
}

// waits is what the runs of one route have measured.
type waits struct {
	calls  []time.Duration // of the successful calls at the steady rate
	bursts []time.Duration
	failed []error
}

func parseTimeToServer(args []string) timeToServer {
	var m timeToServer
	flags := flag.NewFlagSet("bench time-to-server", flag.ExitOnError)
	m.agones.addFlags(flags)
	m.routes = agonesRoutes
	flags.Func("routes", "`names` of the routes to measure, with commas between (default all)", m.chooseRoutes)
	flags.StringVar(&m.reset, "reset", "", "shell `command` that refills the fleet, run before each route's turn")
	flags.StringVar(&m.outage, "outage", "", "shell `command` that breaks a cluster, run once a route is connected; -reset must mend it")
	flags.Float64Var(&m.rate, "rate", 40, "requests a second, at random moments")
	flags.IntVar(&m.requests, "requests", 600, "requests at that rate in one run")
	flags.IntVar(&m.burst, "burst", 500, "requests sent at once in one run; 0 leaves the burst out")
	flags.IntVar(&m.runs, "runs", 3, "runs of each route")
	_ = flags.Parse(args) // exits on an error
	return m
}

func (m *timeToServer) chooseRoutes(names string) error {
	m.routes = nil
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(agonesRoutes, func(route agonesRoute) bool { return route.name == name })
		if i < 0 {
			return fmt.Errorf("no route is named %q", name)
		}
		m.routes = append(m.routes, agonesRoutes[i])
	}
	return nil
}

func (m timeToServer) validate() error {
	if err := m.agones.validate(); err != nil {
		return err
	}
	if m.rate <= 0 || m.requests < 1 || m.runs < 1 {
		return errors.New("-rate, -requests and -runs must be above zero")
	}
	if m.burst < 0 {
		return errors.New("-burst must not be negative")
	}
	return nil
}

// run takes the routes in turn within each run, so that drift falls on all alike.
func (m timeToServer) run(ctx context.Context, out io.Writer) error {
	if err := m.validate(); err != nil {
		return err
	}
	results := make([]waits, len(m.routes))
	for run := range m.runs {
		arrivals := poissonArrivals(m.requests, m.rate, run)
		for i, route := range m.routes {
			if err := m.measure(ctx, route, arrivals, &results[i]); err != nil {
				return fmt.Errorf("%s: %w", route.name, err)
			}
		}
	}
	return m.print(out, results)
}

// poissonArrivals returns when each request is due. They differ only from run to run.
func poissonArrivals(requests int, rate float64, run int) []time.Duration {
	random := rand.New(rand.NewPCG(uint64(run), 0))
	arrivals := make([]time.Duration, requests)
	var due time.Duration
	for i := range arrivals {
		due += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
		arrivals[i] = due
	}
	return arrivals
}

func (m timeToServer) measure(ctx context.Context, route agonesRoute, arrivals []time.Duration, result *waits) error {
	if err := runCommand(ctx, "reset", m.reset); err != nil {
		return err
	}
	var clients []allocationpb.AllocationServiceClient
	for range route.clients {
		client, closer, err := route.connect(m.agones, ctx)
		if err != nil {
			return err
		}
		defer closer.Close()
		// The first call pays for the handshake, and is not timed.
		if err := allocate(ctx, client, m.agones.request()); err != nil {
			return fmt.Errorf("the first call: %w", err)
		}
		clients = append(clients, client)
	}
	if err := runCommand(ctx, "outage", m.outage); err != nil {
		return err
	}

	call := func(ctx context.Context, i int) error {
		return allocate(ctx, clients[i%len(clients)], m.agones.request())
	}
	calls, failed := send(ctx, arrivals, call)
	result.calls = append(result.calls, calls...)
	result.failed = append(result.failed, failed...)

	calls, failed = send(ctx, make([]time.Duration, m.burst), call)
	result.failed = append(result.failed, failed...)
	if len(calls) > 0 {
		result.bursts = append(result.bursts, slices.Max(calls))
	}
	return ctx.Err()
}

// send makes a call at each arrival. A request is timed from when it was due,
// and does not wait for those before it, so a slow answer hides no other.
func send(ctx context.Context, arrivals []time.Duration, call func(context.Context, int) error) (took []time.Duration, failed []error) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	start := time.Now()
	for i, arrival := range arrivals {
		if ctx.Err() != nil {
			break
		}
		due := start.Add(arrival)
		time.Sleep(time.Until(due))
		calls.Go(func() {
			err := call(ctx, i)
			waited := time.Since(due)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failed = append(failed, err)
				return
			}
			took = append(took, waited)
		})
	}
	calls.Wait()
	return took, failed
}

func (m timeToServer) print(out io.Writer, results []waits) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%g requests/s\tmedian\tp99\tp99 of %s\tburst of %d\tfailed\t\n", m.rate, m.routes[0].name, m.burst)
	firstP99 := percentile(results[0].calls, 99)
	for i, result := range results {
		p99 := percentile(result.calls, 99)
		burst := orDash(len(result.bursts) > 0, formatDuration(percentile(result.bursts, 50)))
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f\t%s\t%d\t\n", m.routes[i].name,
			formatDuration(percentile(result.calls, 50)), formatDuration(p99), p99.Seconds()/firstP99.Seconds(), burst, len(result.failed))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for i, result := range results {
		if len(result.bursts) > 1 {
			fmt.Fprintf(out, "The bursts of %q took from %s to %s.\n",
				m.routes[i].name, formatDuration(slices.Min(result.bursts)), formatDuration(slices.Max(result.bursts)))
		}
		if len(result.failed) > 0 {
			fmt.Fprintf(out, "Failed calls are not timed. The first of %q: %v\n", m.routes[i].name, result.failed[0])
		}
	}
	return nil
}
