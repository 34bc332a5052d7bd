// Command bench measures a direct call, the library, the server, HAProxy if it
// is installed, and any other running router, side by side. As
// "bench time-to-server", "bench peak" or "bench autoscale" it measures a running
// Agones, and as "bench in-process" our own allocator beside it. See docs/performance.md.
//
// "bench features" times each feature by each way in, and "bench busy" loads many clusters through one server.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

type settings struct {
	callers, runs int
	duration      time.Duration
	keyed, direct bool
	failover      bool
	only, profile string
	other         otherRouter
}

func main() {
	serveClustersIfChild()
	if measure := parseSubcommand(os.Args[1:]); measure != nil {
		rig.Main("bench", func(ctx context.Context) error { return measure(ctx, os.Stdout) })
		return
	}
	var s settings
	flag.IntVar(&s.callers, "callers", 64, "calls in flight")
	flag.IntVar(&s.runs, "runs", 15, "runs of each route, of which the median counts")
	flag.DurationVar(&s.duration, "duration", time.Second, "length of one run")
	flag.BoolVar(&s.keyed, "keyed", false, "give each call an idempotency key")
	flag.BoolVar(&s.direct, "direct", false, "have the fakes play our own allocator, which needs fewer labels")
	flag.BoolVar(&s.failover, "failover", true, "time failovers too")
	flag.StringVar(&s.only, "only", "", "measure only the `routes` with these names, between semicolons")
	flag.StringVar(&s.profile, "cpuprofile", "", "write this process's CPU profile, which covers the library, to this `file`")
	flag.StringVar(&s.other.address, "other", "", "`host:port` of another router, on this machine")
	flag.StringVar(&s.other.secretDir, "other-secret", "", "`folder` with tls.crt, tls.key and ca.crt for calling it")
	flag.StringVar(&s.other.manifests, "other-manifests", "bench.yaml", "`file` to write its policies and Secrets to")
	flag.IntVar(&s.other.pid, "other-pid", 0, "its process, to measure CPU and memory")
	flag.Parse()
	rig.Main("bench", func(ctx context.Context) error { return run(ctx, s, os.Stdout) })
}

// parseSubcommand returns nil if args name none.
func parseSubcommand(args []string) func(context.Context, io.Writer) error {
	if len(args) == 0 {
		return nil
	}
	switch args[0] {
	case "features":
		return parseFeatures(args[1:]).run
	case "busy":
		return parseBusy(args[1:]).run
	case "in-process":
		return parseInProcess(args[1:]).run
	case "time-to-server":
		return parseTimeToServer(args[1:]).run
	case "autoscale":
		return parseAutoscaling(args[1:]).run
	case "peak":
		return parsePeak(args[1:]).run
	default:
		return nil
	}
}

// bench is what one invocation has started.
type bench struct {
	settings
	out      io.Writer
	rig      *rig.Rig
	clusters *clusters
	routes   []*route
	cleanups []func()
	// directRate is the direct route's requests a second.
	directRate float64
}

func run(ctx context.Context, s settings, out io.Writer) (err error) {
	if s.callers < 1 || s.runs < 1 || s.duration <= 0 {
		return errors.New("-callers, -runs and -duration must be above zero")
	}
	b := &bench{settings: s, out: out}
	b.rig, err = rig.New()
	if err != nil {
		return err
	}
	defer b.rig.Close()
	b.clusters, err = startClusters(s.direct)
	if err != nil {
		return err
	}
	defer b.clusters.close()
	defer func() {
		for _, cleanup := range b.cleanups {
			cleanup()
		}
	}()
	for _, step := range []func(context.Context) error{
		b.addDirect, b.addLabelled, b.addLibrary, b.addServer, b.addHAProxy, b.addOther,
		b.measureThroughput, b.measureChoosing, b.measureFailover,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}
