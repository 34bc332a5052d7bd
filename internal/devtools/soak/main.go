// Command soak runs allocator-server under load while clusters fail and its
// configuration changes, and fails if anything is lost. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

type settings struct {
	duration time.Duration
	requests int64
	callers  int
	seed     uint64
}

func main() {
	var s settings
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "least time under faults")
	flag.Int64Var(&s.requests, "requests", 1_000_000, "least number of requests under faults")
	flag.IntVar(&s.callers, "callers", 128, "calls in flight")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of the faults")
	flag.Parse()
	rig.Main("soak", func(ctx context.Context) error { return run(ctx, s, os.Stdout) })
}

type soak struct {
	settings
	out      io.Writer
	rig      *rig.Rig
	clusters *clusters
	server   *rig.Server
	// clients are several connections, as one carries only so many calls at once.
	clients []allocationpb.AllocationServiceClient
}

// limit is the calls that the server takes at once.
func (s *soak) limit() int { return 2 * s.callers }

func run(ctx context.Context, settings settings, out io.Writer) (err error) {
	if settings.callers < 1 {
		return errors.New("-callers must be above zero")
	}
	s := &soak{settings: settings, out: out}
	s.rig, err = rig.New()
	if err != nil {
		return err
	}
	defer s.rig.Close()
	s.clusters, err = startClusters(s.rig, s.seed)
	if err != nil {
		return err
	}
	defer s.clusters.close()
	s.server, err = s.rig.StartServer(s.clusters.ledger.recordLogLine, fmt.Sprint("--max-namespace-calls=", s.limit()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.server.Stop()) }()
	for range 1 + s.callers/16 {
		conn, err := rig.Dial(s.server.Address, s.rig.Client())
		if err != nil {
			return err
		}
		defer conn.Close()
		s.clients = append(s.clients, allocationpb.NewAllocationServiceClient(conn))
	}

	before, err := s.warmUp(ctx)
	if err != nil {
		return err
	}
	return errors.Join(
		s.underFaults(ctx),
		s.withEveryClusterDown(ctx),
		s.overloaded(ctx),
		s.checkLedger(ctx),
		s.checkResources(ctx, before),
	)
}
