package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// inProcess measures allocator-server --local-in-process on a real API server, beside bare writes and running Agones allocators.
type inProcess struct {
	kubeconfig string
	// rivals are Agones' allocators on that API server, as name=host:port.
	rivals    []string
	secretDir string

	rate                         float64
	requests, burst, runs, large int
	servers                      int
	// rest lets watches and events catch up between two loads.
	rest time.Duration

	rig   *rig.Rig
	fleet *benchFleet
}

func parseInProcess(args []string) *inProcess {
	m := new(inProcess)
	flags := flag.NewFlagSet("bench in-process", flag.ExitOnError)
	flags.StringVar(&m.kubeconfig, "kubeconfig", "", "`file` for a test API server that has Agones' definitions and no controller")
	flags.Func("agones", "`name=host:port` of an Agones allocator on that API server (repeat)", func(text string) error {
		m.rivals = append(m.rivals, text)
		return nil
	})
	flags.StringVar(&m.secretDir, "secret", "", "`folder` with tls.crt, tls.key and ca.crt for calling those")
	flags.Float64Var(&m.rate, "rate", 40, "requests a second, at random moments")
	flags.IntVar(&m.requests, "requests", 400, "requests at that rate in one run")
	flags.IntVar(&m.burst, "burst", 500, "requests sent at once")
	flags.IntVar(&m.servers, "servers", 0, "servers in the fleet, if more than the loads need")
	flags.IntVar(&m.runs, "runs", 3, "runs of each route")
	flags.IntVar(&m.large, "large", 5000, "servers among which the cost of keys is measured; 0 leaves that out")
	flags.DurationVar(&m.rest, "rest", 1500*time.Millisecond, "pause before each load")
	_ = flags.Parse(args) // exits on an error
	return m
}

func (m *inProcess) run(ctx context.Context, out io.Writer) error {
	if m.kubeconfig == "" || m.rate <= 0 || min(m.requests, m.burst, m.runs) < 1 {
		return errors.New("-kubeconfig is needed, and -rate, -requests, -burst and -runs must be above zero")
	}
	config, err := clientcmd.BuildConfigFromFlags("", m.kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig: %w", err)
	}
	m.rig, err = rig.New()
	if err != nil {
		return err
	}
	defer m.rig.Close()
	m.fleet, err = newBenchFleet(ctx, config)
	if err != nil {
		return err
	}
	defer m.fleet.close()
	fmt.Fprintf(out, "The game servers are in the namespace %s, which is yours to delete.\n\n", m.fleet.namespace)
	if err := errors.Join(m.fleet.grow(ctx, "gs", m.fleetSize()), m.fleet.reset(ctx, "")); err != nil {
		return err
	}
	for _, step := range []func(context.Context, io.Writer) error{m.measureRoutes, m.measureLostWrites, m.measureKeys} {
		if err := step(ctx, out); err != nil {
			return err
		}
	}
	return nil
}

// fleetSize has a tenth to spare, since Agones can take a server twice.
func (m *inProcess) fleetSize() int { return max(m.servers, max(m.requests, m.burst)*11/10+1) }

// routeFigures is what the runs of one route have measured.
type routeFigures struct {
	waits
	roomBursts []time.Duration
	// roomServers is how many servers each burst of rooms opened.
	roomServers []int
	// miscounted is by how much the servers and rooms that were stored differ from those that were given.
	miscounted int
}

// measureRoutes takes the routes in turn within each run, so that drift falls on all alike.
func (m *inProcess) measureRoutes(ctx context.Context, out io.Writer) error {
	routes := m.routes()
	figures := make([]routeFigures, len(routes))
	for run := range m.runs {
		for i, route := range routes {
			if err := m.measureRoute(ctx, route, poissonArrivals(m.requests, m.rate, run), &figures[i]); err != nil {
				return fmt.Errorf("%s: %w", route.name, err)
			}
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%g requests/s\tmedian\tp99\t%d at once\tof bare\t%[2]d rooms\ttheir servers\tfailed\tmiscounted\t\n", m.rate, m.burst)
	for i, f := range figures {
		burst := percentile(f.bursts, 50)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\t%s\t%s\t%d\t%d\t\n", routes[i].name,
			formatDuration(percentile(f.calls, 50)), formatDuration(percentile(f.calls, 99)),
			formatDuration(burst), burst.Seconds()/percentile(figures[0].bursts, 50).Seconds(),
			orDash(len(f.roomBursts) > 0, formatDuration(percentile(f.roomBursts, 50))),
			orDash(len(f.roomServers) > 0, strings.Trim(fmt.Sprint(f.roomServers), "[]")), len(f.failed), f.miscounted)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for i, f := range figures {
		if len(f.failed) > 0 {
			fmt.Fprintf(out, "Failed calls are not timed. The first of %q: %v\n", routes[i].name, f.failed[0])
		}
	}
	return nil
}

func (m *inProcess) measureRoute(ctx context.Context, route fleetRoute, arrivals []time.Duration, f *routeFigures) error {
	link, err := route.connect(ctx)
	if err != nil {
		return err
	}
	defer link.close()
	atOnce := make([]time.Duration, m.burst)

	steady, err := m.load(ctx, link, m.serverRequest(), arrivals)
	if err != nil {
		return err
	}
	f.calls = append(f.calls, steady.took...)
	burst, err := m.load(ctx, link, m.serverRequest(), atOnce)
	if err != nil {
		return err
	}
	f.bursts = append(f.bursts, burst.longest())
	f.failed = slices.Concat(f.failed, steady.failed, burst.failed)
	f.miscounted += distance(steady.servers, len(steady.took)) + distance(burst.servers, len(burst.took))
	if link.isBare() {
		return nil
	}

	rooms, err := m.load(ctx, link, m.roomRequest(), atOnce)
	if err != nil {
		return err
	}
	f.roomBursts = append(f.roomBursts, rooms.longest())
	f.roomServers = append(f.roomServers, rooms.servers)
	f.failed = append(f.failed, rooms.failed...)
	f.miscounted += distance(rooms.rooms, len(rooms.took))
	return nil
}

func distance(a, b int) int { return max(a-b, b-a) }

// loadResult is what the callers of one load saw, and what the API server had stored after it.
type loadResult struct {
	took           []time.Duration
	failed         []error
	servers, rooms int
}

func (r loadResult) longest() time.Duration { return slices.Max(append(r.took, 0)) }

// load sends req at each arrival, to a fleet that is all Ready.
func (m *inProcess) load(
	ctx context.Context, link *link, req *allocationpb.AllocationRequest, arrivals []time.Duration,
) (result loadResult, err error) {
	if err := m.fleet.reset(ctx, takenLabel); err != nil {
		return result, err
	}
	call := func(ctx context.Context, i int) error { return link.allocate(ctx, i, req) }
	if link.isBare() {
		servers, err := m.fleet.list(ctx, "")
		if err != nil {
			return result, err
		}
		call = func(ctx context.Context, i int) error { return m.fleet.take(ctx, servers[i]) }
	}
	time.Sleep(m.rest)
	result.took, result.failed = send(ctx, arrivals, call)

	taken, err := m.fleet.list(ctx, takenLabel)
	result.servers = len(taken)
	for _, gs := range taken {
		result.rooms += int(gs.Status.Counters["rooms"].Count)
	}
	return result, err
}

func (m *inProcess) serverRequest() *allocationpb.AllocationRequest {
	return agones{namespace: m.fleet.namespace, fleet: "arena"}.request()
}

// roomRequest prefers a server that is in use and has a free room.
func (m *inProcess) roomRequest() *allocationpb.AllocationRequest {
	req := m.serverRequest()
	req.GameServerSelectors = slices.Insert(req.GameServerSelectors, 0, &allocationpb.GameServerSelector{
		MatchLabels:     req.GetGameServerSelectors()[0].GetMatchLabels(),
		GameServerState: allocationpb.GameServerSelector_ALLOCATED,
		Counters:        map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}},
	})
	req.Counters = map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	return req
}
