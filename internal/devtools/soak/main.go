// Command soak runs three allocator-servers and their store under load, while servers are killed,
// clusters fail and the configuration changes. It fails if anything is lost. See docs/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

type settings struct {
	duration  time.Duration
	killEvery time.Duration
	requests  int64
	callers   int
	seed      uint64
}

func main() {
	var s settings
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "least time under faults")
	flag.DurationVar(&s.killEvery, "kill-every", time.Minute, "time between kills of a server")
	flag.Int64Var(&s.requests, "requests", 0, "least number of requests under faults")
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
	storeURL string
	replicas [replicaCount]atomic.Pointer[process]

	calls, storeOutages atomic.Int64
	kills               int
}

// limit is the calls that a server takes at once.
func (s *soak) limit() int { return 2 * s.callers }

func run(ctx context.Context, settings settings, out io.Writer) (err error) {
	if settings.callers < 1 || settings.killEvery <= 0 {
		return errors.New("-callers and -kill-every must be above zero")
	}
	s := &soak{settings: settings, out: timedWriter{out, time.Now()}}
	store, stopStore, err := valkeytest.StartForTool(valkeytest.Options{})
	if err != nil {
		return fmt.Errorf("starting the store: %w", err)
	}
	defer stopStore()
	s.storeURL = store.URL()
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
	defer func() { err = errors.Join(err, s.stopReplicas()) }()
	if err := s.startReplicas(); err != nil {
		return err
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

// timedWriter starts each write with the time since began, which shows the phase that a slow run spends it in.
type timedWriter struct {
	out   io.Writer
	began time.Time
}

func (w timedWriter) Write(text []byte) (int, error) {
	fmt.Fprintf(w.out, "%6v  ", time.Since(w.began).Round(time.Second))
	return w.out.Write(text)
}
